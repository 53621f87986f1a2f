"""Starts real servers and talks to them.

A test module imports this one, then lists it in `pytest_plugins`; hence PYTEST_DONT_REWRITE.
"""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import anthropic
import openai
import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build" / "lockstep"))
DEMO = ROOT / "models" / "demo"

PATIENCE = 60  # seconds; only a failing test waits so long
PAGE = 128  # tokens; the prefix cache resumes at multiples of this

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
ROUTES = (COMPLETIONS, CHAT, RESPONSES, MESSAGES)

NO_THINKING = {"thinking": {"type": "disabled"}}
WEATHER = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def run_program(command, status=0, text="", environment=None, **options):
    options = {
        "input": text,
        "timeout": PATIENCE,
        "env": os.environ | (environment or {}),
    } | options
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


def run(*words, **options):
    return run_program([BINARY, *words], **options)


def user(text):
    return {"role": "user", "content": text}


def chat_tool(function):
    return {"type": "function", "function": function}


def responses_tool(function):
    return {"type": "function", **function}


def messages_tool(function):
    return {
        "name": function["name"],
        "description": function["description"],
        "input_schema": function["parameters"],
    }


def request_for(route, text="What is 7 + 8?", /, limit=64, **fields):
    """A greedy request in the route's own words. In a conversation, thinking is on."""
    bodies = {
        COMPLETIONS: {"prompt": text, "max_tokens": limit},
        CHAT: {"messages": [user(text)], "max_tokens": limit},
        RESPONSES: {"input": text, "max_output_tokens": limit},
        MESSAGES: {"messages": [user(text)], "max_tokens": limit, "thinking": {"type": "adaptive"}},
    }
    return {"model": "any", "temperature": 0, **bodies[route], **fields}


def endless(route=COMPLETIONS, **fields):
    """A request that outlasts any test."""
    return request_for(route, limit=60_000, ignore_eos=True, **fields)


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def read_events(response):
    """The data of each server-sent event, up to [DONE]."""
    name = None
    while line := response.readline().decode():
        if line.startswith("event: "):
            name = line[7:-1]
        elif line == "data: [DONE]\n":
            return
        elif line.startswith("data: "):
            event = json.loads(line[6:])
            assert name == event.get("type")
            yield event
        else:
            assert line == "\n"


class Server:
    """`lockstep serve` on a free port of the loopback address."""

    def __init__(self, *flags, model=DEMO, environment=None, wait=True, threads=1):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        command = [BINARY, "serve", model, "--port", "0"]
        command += [*(["--threads", threads] if threads else []), *flags]
        inherited = {key: value for key, value in os.environ.items() if key != "LOCKSTEP_API_KEY"}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stderr=log, env=inherited | (environment or {})
            )
        try:
            self.port = int(self.wait_for_log(r"Listening on http://127\.0\.0\.1:(\d+)")[1])
            if wait:
                self.wait_for_log("Ready")
        except BaseException:
            self.__exit__()
            raise
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for_log(self, pattern):
        def search():
            running = self.process.poll() is None
            found = re.search(pattern, self.log())
            assert found or running, self.log()
            return found

        return wait_until(search)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def connection(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    @contextmanager
    def open(self, path, body=None, headers=None, method=None):
        """The response, with its body unread. Leaving the block drops the connection."""
        if isinstance(body, dict):
            body = json.dumps(body).encode()
        with self.connection() as connection:
            method = method or ("GET" if body is None else "POST")
            connection.request(method, path, body, headers or {})
            with connection.getresponse() as response:
                yield response

    def ask(self, path, body=None, headers=None, method=None):
        """The status and the JSON."""
        with self.open(path, body, headers, method) as response:
            return response.status, json.load(response)

    def post(self, path, body):
        status, reply = self.ask(path, body)
        assert status == 200, reply
        return reply

    @contextmanager
    def streaming(self, path, body, headers=None):
        with self.open(path, body | {"stream": True}, headers) as response:
            assert response.status == 200, response.read()
            assert response.headers.get_content_type() == "text/event-stream"
            yield read_events(response)

    def stream(self, path, body, headers=None):
        with self.streaming(path, body, headers) as events:
            return list(events)

    def metrics(self):
        with self.open("/metrics") as response:
            lines = response.read().decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("lockstep_"): float(value) for name, value in samples}

    def wait_for_load(self, running, waiting):
        def reached():
            now = self.metrics()
            return (now["num_requests_running"], now["num_requests_waiting"]) == (running, waiting)

        wait_until(reached)

    @contextmanager
    def occupied(self):
        """Keeps one request running, so that with --max-num-seqs 1 all others queue."""
        with self.streaming(COMPLETIONS, endless()):
            self.wait_for_load(running=1, waiting=0)
            yield

    def tokenize(self, **request):
        return self.post("/tokenize", request)["tokens"]

    def prompt_text(self, **request):
        return self.post("/detokenize", {"tokens": self.tokenize(**request)})["prompt"]

    # These take no proxy from the environment.

    def openai(self, key="none"):
        return openai.OpenAI(
            base_url=self.url + "/v1",
            api_key=key,
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def anthropic(self, key="none"):
        return anthropic.Anthropic(
            base_url=self.url,
            api_key=key,
            max_retries=0,
            timeout=PATIENCE,
            http_client=anthropic.DefaultHttpxClient(trust_env=False),
        )


@pytest.fixture(scope="session")
def server():
    """The demo model with the default settings."""
    with Server() as running:
        yield running
