"""HTTP as clients really send it, bad requests, and the limits."""

import email.utils
import gzip
import http.client
import json
import socket
from contextlib import ExitStack

import pytest
from replies import whole
from serving import (
    CHAT,
    COMPLETIONS,
    MESSAGES,
    RESPONSES,
    ROUTES,
    Server,
    endless,
    request_for,
    user,
    wait_until,
)

pytest_plugins = ["serving"]

BODY_LIMIT = 64 * 1024
BODY = json.dumps(request_for(CHAT)).encode()
ANSWER = "7 + 8 = 15."


def head(*headers, path=CHAT, method="POST", version="1.1"):
    lines = [f"{method} {path} HTTP/{version}", "Host: 127.0.0.1", *headers, "", ""]
    return "\r\n".join(lines).encode()


def with_length(body, *headers, **start):
    return head(f"Content-Length: {len(body)}", *headers, **start) + body


def chunks(body, size):
    parts = (body[at : at + size] for at in range(0, len(body), size))
    return b"".join(b"%x;note=1\r\n%s\r\n" % (len(part), part) for part in parts)


def receive(connection):
    """The status and the JSON."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)


def send(server, data):
    with server.connect() as connection:
        connection.sendall(data)
        return receive(connection)


def read_to_end(connection):
    with connection.makefile("rb") as file:
        return file.read()


def content(answer):
    status, body = answer
    assert status == 200, body
    return body["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def small():
    flags = ("--max-body-size", BODY_LIMIT, "--max-num-seqs", 1, "--max-queued", 2)
    with Server(*flags) as server:
        yield server


@pytest.mark.parametrize(
    "data",
    [
        with_length(BODY, "Content-Type: application/x-www-form-urlencoded"),
        with_length(BODY, "content-type: application/json; charset=UTF-8", path=CHAT + "/?v=1"),
        with_length(BODY, "Connection: Upgrade", "Upgrade: h2c", "Cookie: " + "c" * 30_000),
        with_length(BODY, version="1.0"),
        with_length(BODY, path="http://127.0.0.1" + CHAT),
        head("Transfer-Encoding: chunked") + chunks(BODY, 7) + b"0\r\nTrailer: 1\r\n\r\n",
        b"\r\n" + with_length(b"\xef\xbb\xbf" + BODY.replace(b", ", b",\r\n\t")),
        with_length(BODY.replace(b"64", b"64.0").replace(b"What", rb"\u0057hat")),
        with_length(BODY[:-1] + b', "stop": null, "n": null, "tools": [], "top_k": -1, "new": {}}'),
        with_length(BODY[:-1] + b', "seed": 18446744073709551615, "max_completion_tokens": 1e12}'),
    ],
    ids=[
        "curl",
        "query",
        "upgrade",
        "old",
        "proxy",
        "chunked",
        "bom",
        "encoders",
        "nulls",
        "large",
    ],
)
def test_ways_to_send_a_request(server, data):
    assert content(send(server, data)) == ANSWER


def test_a_request_may_come_a_byte_at_a_time_and_be_half_closed(server):
    with server.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in with_length(BODY):
            connection.sendall(bytes([byte]))
        connection.shutdown(socket.SHUT_WR)
        assert content(receive(connection)) == ANSWER


def test_one_connection_carries_many_requests(server):
    stream = json.dumps(request_for(CHAT, stream=True)).encode()
    last = head("Connection: close", method="HEAD", path="/health")
    with server.connect() as connection:
        connection.sendall(with_length(stream) + with_length(b"{") + with_length(BODY) + last)
        responses = read_to_end(connection).split(b"HTTP/1.1 ")[1:]
    assert [response[:3] for response in responses] == [b"200", b"400", b"200", b"200"]
    assert responses[-1].endswith(b"\r\n\r\n")


def test_an_old_client_gets_a_stream_without_chunks(server):
    with server.connect() as connection:
        connection.sendall(with_length(BODY[:-1] + b', "stream": true}', version="1.0"))
        body = read_to_end(connection).split(b"\r\n\r\n", 1)[1]
    assert body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


def test_expect_100_continue(small):
    with small.connect() as connection:
        connection.sendall(head("Expect: 100-continue", f"Content-Length: {len(BODY)}"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert content(receive(connection)) == ANSWER
    with small.connect() as connection:
        connection.sendall(head("Expect: 100-continue", f"Content-Length: {BODY_LIMIT + 1}"))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "no body"),
        (b'{"messages": ', "not valid JSON"),
        (b'{"prompt": "\xff"}', "not valid JSON"),
        (b'{"temperature": NaN}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"null", "must be a JSON object"),
        (b"[" * 100_000, "nested more than 128"),
    ],
    ids=["empty", "cut", "not-utf-8", "nan", "array", "null", "deep"],
)
def test_malformed_json(server, body, cause):
    for route in (*ROUTES, "/tokenize", "/detokenize", MESSAGES + "/count_tokens"):
        status, reply = server.ask(route, body)
        assert status == 400
        assert cause in reply["error"]["message"]


BAD_EVERYWHERE = {
    "temperature": [-0.1, 2.5, "1", True, [1]],
    "top_p": [1.5, -1],
    "top_k": [-2, 1.5],
    "seed": [0.5, "7", 2**64],
    "stream": ["yes", 1],
    "model": [7],
    "logit_bias": [[], {"x": 1}, {"99999999": 1}, {"5": 101}],
    "presence_penalty": [3],
    "stop_token_ids": [[-1], 5],
    "grammar": ['root ::= "a"'],
    "bad_words": [["a"]],
    "structured_outputs": [{"grammar": "a"}, {"json": {"type": 5}}],
    "cache_salt": [5, "x" * 1025],
}
BAD_BY_ROUTE = {
    COMPLETIONS: {
        "prompt": [None, "", [], 5, [1, "a"], [[1], [10**9]], [1.5]],
        "max_tokens": [-2, "5", 1.5],
        "n": [0, 129],
        "logprobs": [-1, 101, True],
        "stop": [5, [5], ["x"] * 257, "x" * 5000],
        "best_of": [2],
        "suffix": ["end"],
    },
    CHAT: {
        "messages": [None, [], "Hi", [5], [{"content": "Hi"}], [user(5)]],
        "max_tokens": [0, -2],
        "top_logprobs": [3, 101],
        "tools": [{}, [{"type": "function"}]],
        "tool_choice": ["required", "always"],
        "response_format": ["json", {"type": "xml"}],
        "stream_options": [5],
    },
    RESPONSES: {
        "input": [None, [], 5, [5], [{"type": "item_reference", "id": "1"}]],
        "max_output_tokens": [0],
        "reasoning": [{"effort": "extreme"}],
        "tool_choice": [{"type": "function", "name": "absent"}, 5],
        "text": [{"format": {"type": "json_schema"}}],
    },
    MESSAGES: {
        "messages": [None, [], [user(None)], [user([{"type": "text"}])]],
        "max_tokens": [None, -2],
        "system": [5],
        "thinking": [1, {"type": "deep"}],
        "tool_choice": ["auto", {"type": "any"}],
        "stop_sequences": [[5]],
    },
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_bad_value_gets_a_400_that_names_its_field(server, route):
    for field, values in (BAD_EVERYWHERE | BAD_BY_ROUTE[route]).items():
        for value in values:
            status, reply = server.ask(route, request_for(route) | {field: value})
            assert status == 400, (field, value)
            assert f"`{field}" in reply["error"]["message"]
            assert route == MESSAGES or reply["error"]["param"].startswith(field)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (head(method="GET", path="/nowhere"), 404),
        (head(method="GET"), 405),
        (b"\x16\x03\x01\x02\x00\x01\x00", 400),
        (head("Content-Length: -1"), 400),
        (head("Content-Length: 5", "Content-Length: 6"), 400),
        (head("Content-Length: 5", "Transfer-Encoding: chunked"), 400),
        (head("Transfer-Encoding: gzip"), 400),
        (head("Transfer-Encoding: gzip, chunked") + chunks(BODY, 99) + b"0\r\n\r\n", 400),
        (head("Transfer-Encoding: chunked") + b"zz\r\n", 400),
        (with_length(gzip.compress(BODY), "Content-Encoding: gzip"), 415),
        (head("Cookie: " + "c" * 70_000), 431),
        (head(*(f"X-{i}: 1" for i in range(10_000)))[:-2], 431),
        (head(path="/" + "p" * 70_000), 431),
        (head("Transfer-Encoding: chunked") + b"1;" + b"x" * 100_000, 431),
        (head("Transfer-Encoding: chunked") + b"0\r\nX: " + b"x" * 65_535 + b"\r\n\r\n", 431),
    ],
    ids=[
        "route",
        "method",
        "tls",
        "negative",
        "two",
        "both",
        "coding",
        "codings",
        "chunk",
        "gzip",
        "header",
        "headers",
        "target",
        "extension",
        "trailer",
    ],
)
def test_bad_http(server, data, status):
    answer, body = send(server, data)
    assert (answer, bool(body["error"]["message"])) == (status, True)


def test_a_response_is_dated(server):
    with server.open("/health") as response:
        date = response.headers["Date"]
    assert email.utils.format_datetime(email.utils.parsedate_to_datetime(date), usegmt=True) == date


def test_the_body_limit_holds_however_the_body_is_sent(small):
    chunked = head("Transfer-Encoding: chunked")
    largest = BODY.ljust(BODY_LIMIT)
    assert content(send(small, with_length(largest))) == ANSWER
    assert content(send(small, chunked + chunks(largest, 1000) + b"0\r\n\r\n")) == ANSWER
    for data in (
        with_length(largest + b" "),
        with_length(largest * 100),  # The client is still sending when it is refused.
        head(f"Content-Length: {2**62}"),
        chunked + chunks(largest + b" ", 1000),
        chunked + b"7fffffffffffffff\r\n" + largest + b" ",
    ):
        assert send(small, data)[0] == 413
    assert small.ask(MESSAGES, largest + b" ")[1]["error"]["type"] == "request_too_large"


def test_too_many_json_values(server):
    status, reply = server.ask(COMPLETIONS, b'{"prompt": [' + b"5," * 2**21 + b"5]}")
    assert (status, "JSON values" in reply["error"]["message"]) == (413, True)


def test_a_small_body_cannot_multiply_into_a_large_job(server):
    batch = request_for(COMPLETIONS, ["a"] * 1000, stop=["s" * 4000] * 200)
    assert server.ask(COMPLETIONS, batch)[1]["error"]["param"] == "prompt"
    tools = [{"type": "namespace", "name": "n" * 1000, "tools": []}]
    reply = server.ask(RESPONSES, request_for(RESPONSES, tools=tools))[1]
    assert reply["error"]["param"] == "tools[0].name"


def test_unfinished_bodies_share_a_budget(small):
    with ExitStack() as stack:
        connections = [stack.enter_context(small.connect()) for _ in range(24)]
        for connection in connections:
            connection.sendall(with_length(BODY.ljust(BODY_LIMIT))[:-1])
        small.wait_for_log("503 .* error=server_busy")
        assert content(small.ask(CHAT, BODY)) == ANSWER
    wait_until(lambda: small.ask(CHAT, BODY.ljust(BODY_LIMIT))[0] == 200)


def test_a_full_queue_refuses_and_recovers(small):
    with small.occupied(), small.streaming(COMPLETIONS, endless()):
        with small.open(CHAT, BODY) as response:
            assert (response.status, "Retry-After" in response.headers) == (503, True)
        assert small.ask(MESSAGES, request_for(MESSAGES))[1]["error"]["type"] == "overloaded_error"
    small.wait_for_load(running=0, waiting=0)
    with small.occupied():
        assert small.ask(COMPLETIONS, endless(prompt=["a", "b"]))[0] == 503
    small.wait_for_load(running=0, waiting=0)
    assert small.ask(COMPLETIONS, endless(prompt=["a", "b", "c"]))[0] == 400
    small.wait_for_load(running=0, waiting=0)
    assert content(small.ask(CHAT, BODY)) == ANSWER


def test_connections_beyond_the_limit_are_refused_but_for_health():
    with Server("--max-connections", 3) as server:
        with server.connect(), server.connect(), server.connect():
            status, reply = server.ask(CHAT, BODY)
            assert (status, reply["error"]["code"]) == (503, "too_many_connections")
            assert server.ask("/health")[0] == 200
        wait_until(lambda: server.ask(CHAT, BODY)[0] == 200)


def test_idle_clients_are_dropped():
    with Server("--idle-timeout", 1) as server, ExitStack() as stack:
        silent, in_head, in_body = (stack.enter_context(server.connect()) for _ in range(3))
        in_head.sendall(head()[:20])
        in_body.sendall(with_length(BODY)[:-1])
        assert silent.recv(1) == b""
        assert (receive(in_head)[0], receive(in_body)[0]) == (408, 408)


@pytest.mark.parametrize("idle_timeout", [1, 120])
def test_a_client_that_does_not_read_holds_up_nobody(idle_timeout):
    # Some ten megabytes of events fill the sockets' buffers.
    flood = endless(CHAT, stream=True, logprobs=True, top_logprobs=100, n=8, max_tokens=200)
    with Server("--idle-timeout", idle_timeout) as server, socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", server.port))
        deaf.sendall(with_length(json.dumps(flood).encode()))
        if idle_timeout == 1:
            server.wait_for_log(" 499 .* error=client_left")
        else:
            wait_until(lambda: server.metrics()["generation_tokens_total"] == 8 * 200)
            assert CHAT not in server.log()  # Its reply is still being written.
        assert whole(server, CHAT, request_for(CHAT)).content == ANSWER
