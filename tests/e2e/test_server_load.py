"""The server's memory, threads and sleep under load."""

import json
import random
import re
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from replies import whole
from serving import CHAT, COMPLETIONS, PAGE, PATIENCE, Server, endless, request_for, wait_until

pytest_plugins = ["serving"]

MEMORY_MIB = 128
ANSWER = "7 + 8 = 15."
COUNT_MESSAGES = "/v1/messages/count_tokens"


def ids(count, seed=0):
    return random.Random(seed).choices(range(2, 400), k=count)


def status_of(server, name):
    """A number from /proc; sizes are in KiB."""
    text = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{name}:\s+(\d+)", text)[1])


def raw(route, body):
    text = json.dumps(body)
    return f"POST {route} HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


@pytest.fixture(scope="module")
def tight_server():
    with Server("--memory", f"{MEMORY_MIB}MiB") as server:
        yield server


@pytest.fixture
def tight(tight_server):
    """After each test it must still serve, and have kept to its budget."""
    yield tight_server
    assert whole(tight_server, CHAT, request_for(CHAT)).content == ANSWER
    if "asan" not in Path(f"/proc/{tight_server.process.pid}/maps").read_text():
        assert status_of(tight_server, "VmHWM") <= MEMORY_MIB * 1024


def test_a_reply_larger_than_the_memory_for_requests_goes_out_choice_by_choice():
    scoring = {"prompt": ids(50), "echo": True, "max_tokens": 0, "logprobs": 100}
    with Server("--request-memory", "4MiB") as server:
        (alone,) = server.post(COMPLETIONS, scoring)["choices"]
        with server.open(COMPLETIONS, scoring | {"n": 40}) as response:
            text = response.read()
    assert len(text) > 4 << 20
    assert json.loads(text)["choices"] == [alone | {"index": i} for i in range(40)]


def test_a_batch_is_scored_as_its_prompts_are_alone(tight):
    prompts = [ids(300, seed) for seed in range(4)]
    scoring = {"echo": True, "max_tokens": 1, "logprobs": 20, "temperature": 0}
    reply = tight.post(COMPLETIONS, scoring | {"prompt": prompts})
    assert reply["usage"]["prompt_tokens"] == 1200
    for prompt, choice in zip(prompts, reply["choices"], strict=True):
        (alone,) = tight.post(COMPLETIONS, scoring | {"prompt": prompt})["choices"]
        assert choice | {"index": 0} == alone


def test_a_batch_of_an_evaluation_fits_a_small_budget():
    batch = {"prompt": [ids(2000, seed) for seed in range(16)], "echo": True, "logprobs": 20}
    # The first keep-alive brings the status, so the batch need not be run to its end.
    flags = ("--memory", f"{MEMORY_MIB}MiB", "--keep-alive-interval", 0.01)
    with Server(*flags) as server, server.open(COMPLETIONS, batch | {"max_tokens": 0}) as response:
        assert response.status == 200


TOO_LARGE = {
    "scores": lambda: {"prompt": ids(30_000), "echo": True, "logprobs": 100},
    "tokens": lambda: endless(n=128),
    "choices": lambda: {"prompt": ids(40_000), "n": 128},
    "biases": lambda: {"prompt": ["a"] * 1000, "logit_bias": dict.fromkeys(range(1500), 1)},
    "values": lambda: {"prompt": "a", "unknown": [[]] * 500_000},
    "word": lambda: {"prompt": "a" * 500_000},
    "body": lambda: {"prompt": "a", "unknown": "a" * 30_000_000},
    "grammar": lambda: {"prompt": ["a"] * 64, "regex": "(a|b)*a(a|b){12}"},
}


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_what_can_never_fit_is_refused_by_its_size(tight, kind):
    tight.wait_for_load(running=0, waiting=0)
    before = tight.metrics()["steps_total"]
    status, reply = tight.ask(COMPLETIONS, TOO_LARGE[kind]())
    assert (status, reply["error"]["code"]) == (400, "exceeds_memory")
    assert re.search(r"needs about .* MiB .*--memory", reply["error"]["message"])
    # A grammar's size is known only by compiling it, and each prompt has its own.
    assert kind == "grammar" or tight.metrics()["steps_total"] == before


def with_an_image(route, text, data):
    if route == COUNT_MESSAGES:
        source = {"type": "base64", "media_type": "image/png", "data": data}
        parts = [{"type": "image", "source": source}, {"type": "text", "text": text}]
        return {"messages": [{"role": "user", "content": parts}]}
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}
    return {"input": [{"role": "user", "content": [image, {"type": "input_text", "text": text}]}]}


@pytest.mark.parametrize("route", [COUNT_MESSAGES, "/v1/responses/input_tokens"])
def test_counting_tokens_claims_memory_for_text_and_not_for_images(tight, route):
    small = tight.post(route, with_an_image(route, "Hi", "AAAA"))
    assert tight.post(route, with_an_image(route, "Hi", "A" * 1_000_000)) == small
    status, reply = tight.ask(route, with_an_image(route, "a" * 1_000_000, "AAAA"))
    assert status == 400
    assert "--request-memory" in reply["error"]["message"]


def test_a_stream_that_nobody_reads_ends_when_its_memory_does():
    flood = endless(CHAT, stream=True, logprobs=True, top_logprobs=100, n=16)
    with Server("--request-memory", "4MiB") as server, socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", server.port))
        deaf.sendall(raw(CHAT, flood))
        server.wait_for_log("error=exceeds_memory")
        server.wait_for_load(running=0, waiting=0)
        assert whole(server, CHAT, request_for(CHAT)).content == ANSWER


def test_large_requests_wait_for_each_others_memory_and_small_ones_do_not(tight):
    large = endless(prompt=ids(11_000), n=128, stream=True)
    with tight.occupied(), tight.streaming(COMPLETIONS, large):
        with tight.open(COMPLETIONS, large) as response:
            assert (response.status, "Retry-After" in response.headers) == (503, True)
        assert tight.tokenize(prompt="Hi")

    def accepted():
        with tight.open(COMPLETIONS, large) as response:
            return response.status == 200

    wait_until(accepted)


def test_unfinished_headers_count(tight):
    head = b"POST / HTTP/1.1\r\n" + b"".join(b"%d:\r\n" % i for i in range(8000))
    with ExitStack() as stack:
        for _ in range(24):
            stack.enter_context(tight.connect()).sendall(head + b"Last")
        tight.wait_for_log("503 .* error=out_of_memory")
        assert tight.ask("/health")[0] == 200


def test_idle_connections_take_no_thread_and_no_cpu():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Server("--max-connections", 4096) as server, ExitStack() as stack:
        threads, resident = status_of(server, "Threads"), status_of(server, "VmRSS")
        connections = [stack.enter_context(server.connect()) for _ in range(min(2000, most // 2))]
        assert server.ask("/health")[0] == 200
        assert status_of(server, "Threads") == threads
        assert status_of(server, "VmRSS") - resident < 50 * 1024

        def wakeups():
            files = Path(f"/proc/{server.process.pid}/task").glob("*/status")
            return [re.findall(r"ctxt_switches:\s+(\d+)", file.read_text()) for file in files]

        def slept_through():
            before = wakeups()
            time.sleep(1.1)
            return wakeups() == before

        wait_until(slept_through)
        for connection in connections:
            connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert all(connection.recv(12) == b"HTTP/1.1 200" for connection in connections)


def test_a_signal_ends_a_long_prefill_and_keeps_its_pages(tmp_path):
    flags = ("--cache-dir", tmp_path, "--shutdown-timeout", 0, "--max-num-batched-tokens", PAGE)
    prompt = ids(60_000)
    with Server(*flags) as server, ThreadPoolExecutor() as pool:
        asked = pool.submit(server.stream, COMPLETIONS, request_for(COMPLETIONS, prompt))
        wait_until(lambda: server.metrics()["steps_total"] >= 3)
        server.process.terminate()
        assert asked.result()[-1]["error"]["code"] == "server_stopping"
        assert server.process.wait(PATIENCE) == 0
    with Server(*flags) as server:
        again = server.post(COMPLETIONS, request_for(COMPLETIONS, prompt[: 3 * PAGE + 1], 1))
    assert again["usage"]["prompt_cache_hit_tokens"] == 3 * PAGE
