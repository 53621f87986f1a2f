"""Any history gives a well-formed prompt: the same in each protocol, for both models."""

import json
import random
import re
import subprocess

import pytest
from serving import BINARY, CHAT, MESSAGES, RESPONSES, Server, user

pytest_plugins = ["serving"]

MARKS = {
    "<｜begin▁of▁sentence｜>": "B",
    "<｜end▁of▁sentence｜>": "E",
    "<｜System｜>": "S",
    "<｜User｜>": "U",
    "<｜Assistant｜>": "A",
    "<｜latest_reminder｜>": "R",
    "<think>": "(",
    "</think>": ")",
}
# Answers are opened and closed, reasoning is balanced, and the last turn is an open answer.
WELL_FORMED = re.compile(r"B([SUR]|A(\(R*\)|\)R*)E)*A[()]R*")


@pytest.fixture(scope="module", params=["V4", "V4.1"])
def any_server(request, server, tmp_path_factory):
    if request.param == "V4":
        yield server
        return
    folder = tmp_path_factory.mktemp("v41")
    subprocess.run([BINARY, "synth", "tiny-v41", folder], check=True, capture_output=True)
    with Server(model=folder) as v41:
        yield v41


def random_turns(rng, roles):
    return [(rng.choice(roles), f"w{index}w") for index in range(rng.randint(1, 7))]


def as_chat(role, text):
    if role == "call":
        function = {"name": "f", "arguments": json.dumps({"k": text})}
        return {"role": "assistant", "tool_calls": [{"id": text, "function": function}]}
    return {"role": role, "content": text}


def as_item(role, text):
    if role == "call":
        return {"type": "function_call", "name": "f", "arguments": json.dumps({"k": text})}
    if role == "tool":
        return {"type": "function_call_output", "output": text}
    return {"role": role, "content": text}


def as_message(role, text):
    if role == "call":
        call = {"type": "tool_use", "name": "f", "input": {"k": text}}
        return {"role": "assistant", "content": [call]}
    if role == "tool":
        return user([{"type": "tool_result", "content": text}])
    return {"role": role, "content": text}


def chat_prompt(server, turns, thinking):
    messages = [as_chat(*turn) for turn in turns]
    return server.tokenize(messages=messages, thinking=thinking, add_generation_prompt=True)


def test_a_random_chat_is_well_formed(any_server):
    rng = random.Random(1)
    roles = ["system", "developer", "user", "assistant", "call", "tool", "latest_reminder"]
    for _ in range(200):
        turns = random_turns(rng, roles)
        tokens = chat_prompt(any_server, turns, rng.random() < 0.5)
        text = any_server.post("/detokenize", {"tokens": tokens})["prompt"]
        shape = "".join(MARKS[mark] for mark in re.findall("|".join(MARKS), text))
        assert WELL_FORMED.fullmatch(shape), (turns, text)
        assert re.findall(r"w\dw", text) == [word for _, word in turns], text
        assert not re.search(r"w\dw\s?w\dw|</tool_result>\s?w", text), text


def merged(turns):
    """Where Responses and Messages join neighbours, which Chat Completions keeps apart."""
    side = ["assistant" if role == "call" else role for role, _ in turns]
    pairs = zip(side, side[1:], strict=False)
    return any(a == b and a in ("assistant", "system") for a, b in pairs)


def test_the_other_protocols_write_the_same_prompt(any_server):
    """A hit in the cache, under a new salt, shows that the tokens are the same."""
    rng = random.Random(2)
    for _ in range(12):
        turns = random_turns(rng, ["system", "user", "assistant", "call", "tool"])
        if merged(turns):
            continue
        thinking = rng.random() < 0.5
        turns.append(("user", "Stop. " * 70))  # It fills the history's last page.
        salt = {"cache_salt": str(rng.random()), "thinking": thinking, "max_tokens": 1}
        chat = {"messages": [as_chat(*turn) for turn in turns]}
        length = any_server.post(CHAT, chat | salt)["usage"]["prompt_tokens"]
        pages = (length - 1) // 128 * 128
        assert pages > 0

        items = {"input": [as_item(*turn) for turn in turns]}
        usage = any_server.post(RESPONSES, items | salt)["usage"]
        hit = usage["input_tokens_details"]["cached_tokens"]
        assert (usage["input_tokens"], hit) == (length, pages), turns
        messages = {"messages": [as_message(*turn) for turn in turns]}
        usage = any_server.post(MESSAGES, messages | salt)["usage"]
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (length - pages, pages)


def test_every_protocol_opens_a_reply_after_any_last_turn(any_server):
    rng = random.Random(3)
    for _ in range(30):
        turns = random_turns(rng, ["system", "user", "assistant", "call", "tool"])
        if merged(turns):
            continue
        length = len(chat_prompt(any_server, turns, False))
        chat = {"messages": [as_chat(*turn) for turn in turns], "thinking": False, "max_tokens": 1}
        assert any_server.post(CHAT, chat)["usage"]["prompt_tokens"] == length
        items = {"input": [as_item(*turn) for turn in turns], "thinking": False}
        assert any_server.post(RESPONSES + "/input_tokens", items)["input_tokens"] == length
        # Messages continues a last answer, so that lacks EOS and the two marks of an opening.
        messages = {"messages": [as_message(*turn) for turn in turns]}
        count = any_server.post(MESSAGES + "/count_tokens", messages)["input_tokens"]
        assert count == length - (3 if turns[-1][0] == "assistant" else 0)
