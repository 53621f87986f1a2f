"""The same bits over HTTP: no run configuration changes a token or a bit of a log-probability."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import COMPLETIONS, NO_THINKING, PAGE, Server, user

pytest_plugins = ["serving"]


def turn(question, answer):
    return [user(question), {"role": "assistant", "content": answer}]


def counting(last):
    return f"Up to {last}. Here goes: {', '.join(map(str, range(1, last + 1)))}."


def history(*lasts):
    """More than a page of it, so that there is a prefix to reuse."""
    return [message for last in lasts for message in turn(f"Count to {last}.", counting(last))]


# (the chat request, its sampling, how the text must end)
CASES = [
    ({"messages": [user("What is 7 + 8?")], **NO_THINKING}, {}, "7 + 8 = 15."),
    ({"messages": [user("Count to 12.")]}, {}, "I start at 1.</think>" + counting(12)),
    ({"messages": [*history(20, 19), user("What is 9 + 4?")]}, {}, "9 + 4 = 13."),
    ({"messages": [*history(18, 20), user("Count to 9.")], **NO_THINKING}, {}, counting(9)),
    (
        {"messages": [*history(19, 18), user("Tell me a story.")]},
        {"temperature": 1.5, "top_p": 0.95, "seed": 11, "frequency_penalty": 0.5},
        "",
    ),
]


def complete(server, case, stream=False):
    """What must never differ, and the usage."""
    chat, sampling, _ = case
    request = {"prompt": server.tokenize(**chat), "max_tokens": 80, "temperature": 0, "logprobs": 3}
    request |= {"return_token_ids": True, **sampling}
    bodies = server.stream(COMPLETIONS, request) if stream else [server.post(COMPLETIONS, request)]
    choices = [body["choices"][0] for body in bodies]
    result = {
        "text": "".join(choice["text"] for choice in choices),
        "token_ids": [token for choice in choices for token in choice.get("token_ids", [])],
        "finish_reason": choices[-1]["finish_reason"],
    }
    for key in ("token_logprobs", "top_logprobs"):
        result[key] = [value for choice in choices for value in choice["logprobs"][key]]
    return result, bodies[-1]["usage"]


def cached(usage):
    return usage["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def plain():
    flags = ("--num-speculative-tokens", 0, "--no-enable-prefix-caching", "--max-num-seqs", 1)
    with Server(*flags) as server:
        return [complete(server, case)[0] for case in CASES]


def test_the_plain_server_gives_the_expected_text(plain):
    for result, (_, _, ending) in zip(plain, CASES, strict=True):
        assert result["text"].endswith(ending)
        assert len(result["token_logprobs"]) == len(result["token_ids"]) > 5


@pytest.mark.parametrize("load", ["alone", "concurrent"])
@pytest.mark.parametrize("depth", [0, 1, 3])
def test_same_as_the_plain_server(plain, depth, load):
    def run_all(copies):
        jobs = [(case, copy % 2 == 1) for copy in range(copies) for case in CASES]
        with ThreadPoolExecutor(1 if load == "alone" else len(jobs)) as pool:
            results, usages = zip(*pool.map(lambda job: complete(server, *job), jobs), strict=True)
        assert list(results) == plain * copies
        return usages

    with Server("--num-speculative-tokens", depth, "--max-num-batched-tokens", 53) as server:
        if load == "alone":
            cold, warm = run_all(1), run_all(2)
        else:
            with server.occupied():
                cold, warm = run_all(1), run_all(3)

    assert [cached(usage) for usage in cold] == [0] * len(CASES)
    assert sum(cached(usage) > 0 for usage in warm) >= 3
    assert all(cached(usage) == (usage["prompt_tokens"] - 1) // PAGE * PAGE for usage in warm)
    for usages in (cold, warm):
        details = [usage["completion_tokens_details"] for usage in usages]
        assert any(detail["accepted_prediction_tokens"] for detail in details) == (depth > 0)
