"""V4.1 through the three protocols."""

import json
import subprocess

import pytest
from replies import streamed, whole
from serving import (
    BINARY,
    CHAT,
    COMPLETIONS,
    MESSAGES,
    RESPONSES,
    WEATHER,
    Server,
    chat_tool,
    messages_tool,
    request_for,
    responses_tool,
    user,
)

ARGUMENTS = {"city": "Oslo"}
# A tool that can be called in one way only, so that random weights will do.
FIXED = WEATHER | {
    "parameters": {
        "type": "object",
        "properties": {"city": {"const": "Oslo"}},
        "required": ["city"],
        "additionalProperties": False,
    }
}
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False}
FORCING = {
    CHAT: {"tools": [chat_tool(FIXED) | {"namespace": "sky"}], "reasoning_effort": "none"}
    | ONE_CALL,
    RESPONSES: {
        "tools": [{"type": "namespace", "name": "sky", "tools": [responses_tool(FIXED)]}],
        "reasoning": {"effort": "none"},
    }
    | ONE_CALL,
    MESSAGES: {
        "tools": [messages_tool(FIXED | {"name": "sky::get_weather"})],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "thinking": {"type": "disabled"},
    },
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v41")
    subprocess.run([BINARY, "synth", "tiny-v41", folder], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def v41(model):
    with Server(model=model) as server:
        yield server


@pytest.mark.parametrize("route", FORCING)
def test_a_call_comes_back_as_its_tool_was_declared(v41, route):
    request = request_for(route, limit=300, **FORCING[route])
    name = "sky::get_weather" if route == MESSAGES else "get_weather"
    assert whole(v41, route, request).calls == [(name, ARGUMENTS)]
    assert streamed(v41, route, request).calls == [(name, ARGUMENTS)]
    if route != MESSAGES:
        assert '"namespace": "sky"' in json.dumps(v41.post(route, request))


def test_a_call_that_is_sent_back_has_its_namespace_and_the_new_tags(v41):
    request = request_for(CHAT, limit=300, **FORCING[CHAT])
    message = v41.openai().chat.completions.create(**request).choices[0].message
    prompt = v41.prompt_text(messages=[user("Hi"), message.model_dump()])
    assert '<｜DSML｜ calls>\n<｜DSML｜ invoke name="sky::get_weather">' in prompt


def test_each_protocol_writes_a_numeric_effort(v41):
    chat = {"messages": [user("Hi")], "reasoning_effort": 7}
    assert v41.prompt_text(**chat).endswith(": 7\n\n<｜User｜>Hi<｜Assistant｜><think>")
    responses = request_for(RESPONSES, "Hi", reasoning={"effort": 7})
    messages = request_for(MESSAGES, "Hi", output_config={"effort": 7})
    expected = whole(v41, CHAT, request_for(CHAT, **chat))
    assert whole(v41, RESPONSES, responses) == whole(v41, MESSAGES, messages) == expected


def test_an_edit_reuses_the_entries_before_it_and_changes_no_bit(v41, model):
    def complete(server, prompt):
        request = {"prompt": prompt, "max_tokens": 8, "seed": 1, "logprobs": 2, "ignore_eos": True}
        body = server.post(COMPLETIONS, request)
        return body["choices"][0], body["usage"]["prompt_tokens_details"]["cached_tokens"]

    first = [3 + number * 7 % 250 for number in range(1400)]
    edited = [*first[:1100], 9, 9, 9]
    before = v41.metrics()["layer_rows_total"]
    complete(v41, first)
    assert v41.metrics()["layer_rows_total"] - before < 0.7 * 7 * len(first)
    assert "the whole tables" in v41.log() and v41.metrics()["engram_reads_from_disk_total"] == 0
    choice, cached = complete(v41, edited)
    with Server("--no-enable-prefix-caching", model=model) as cold:
        assert (choice, cached) == (complete(cold, edited)[0], 1024)
