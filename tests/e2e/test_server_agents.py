"""What coding agents need of the server: kept prefixes, whole calls, and patient streams."""

import json
import re
from contextlib import ExitStack
from itertools import islice

import pytest
from replies import from_events, streamed, whole
from serving import (
    CHAT,
    COMPLETIONS,
    DEMO,
    MESSAGES,
    NO_THINKING,
    PAGE,
    RESPONSES,
    ROUTES,
    WEATHER,
    Server,
    chat_tool,
    endless,
    messages_tool,
    request_for,
    responses_tool,
    user,
    wait_until,
)

pytest_plugins = ["serving"]

CONVERSATION_ROUTES = (CHAT, RESPONSES, MESSAGES)
TOOL_OF = {CHAT: chat_tool, RESPONSES: responses_tool, MESSAGES: messages_tool}
REQUIRED = {CHAT: "required", RESPONSES: "required", MESSAGES: {"type": "any"}}
ASK_WEATHER = "What is the weather in Paris?"
EPHEMERAL = {"cache_control": {"type": "ephemeral"}}


def fixed_tool(arguments):
    """A tool that can be called in one way only."""
    properties = {key: {"const": value} for key, value in arguments.items()}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    return WEATHER | {"parameters": schema | {"additionalProperties": False}}


def forcing(route, tool, **fields):
    tools = [TOOL_OF[route](tool)]
    return request_for(route, ASK_WEATHER, 400, tools=tools, tool_choice=REQUIRED[route]) | fields


def system(text):
    return {"role": "system", "content": text}


def text_block(text, **fields):
    return {"type": "text", "text": text, **fields}


def whole_pages(tokens):
    return tokens // PAGE * PAGE


@pytest.fixture(scope="module")
def narrow():
    """One request at a time, in small steps, with frequent keep-alives and whole calls."""
    flags = ("--max-num-seqs", 1, "--max-num-batched-tokens", 16, "--keep-alive-interval", 0.002)
    with Server(*flags, "--whole-tool-calls") as server:
        yield server


def test_a_reworded_reply_costs_only_itself(server):
    tool = fixed_tool({"city": "Paris", "days": [1, 2]})
    messages = [system("Fourteen is a number. " * 50), user(ASK_WEATHER)]
    request = forcing(CHAT, tool, messages=messages, **NO_THINKING)
    first = server.post(CHAT, request)
    call = first["choices"][0]["message"]["tool_calls"][0]
    call["function"]["arguments"] = '{"days":[1,2],"city":"Paris"}'
    messages += [
        {"role": "assistant", "content": "\n", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "sunny"},
    ]
    usage = server.post(CHAT, request | {"max_tokens": 1})["usage"]

    hit = usage["prompt_cache_hit_tokens"]
    assert hit >= whole_pages(first["usage"]["prompt_tokens"] - 10) >= 2 * PAGE
    server.wait_for_log(
        f"prompt={usage['prompt_tokens']} cached={hit} miss_at={hit} miss_cause=new_tokens"
    )


def test_bookkeeping_keeps_the_prefix(server):
    rules = "Fifteen is a number. " * 50
    call = {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {"city": "Paris"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [text_block("sunny")]}

    def usage(billing, system_mark, messages):
        blocks = [
            text_block(f"x-anthropic-billing-header: {billing};"),
            text_block(rules, **system_mark),
        ]
        request = request_for(MESSAGES, limit=1, system=blocks, messages=messages, **NO_THINKING)
        return server.post(MESSAGES + "?beta=true", request)["usage"]

    first = usage("cch=1", EPHEMERAL, [user([text_block(ASK_WEATHER, **EPHEMERAL)])])
    note = system("Mind the time. " * 40)
    history = [
        user(ASK_WEATHER),
        {"role": "assistant", "content": [call]},
        user([result | EPHEMERAL]),
    ]
    second = usage("cch=22222", {}, [*history, note])
    assert second["cache_read_input_tokens"] >= whole_pages(first["input_tokens"]) >= 2 * PAGE

    # The same tokens as a plain chat with the note last: they hit what the request left behind.
    function = {"name": "get_weather", "arguments": '{"city": "Paris"}'}
    answer = {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]}
    chat = [system(rules), user(ASK_WEATHER), answer, {"role": "tool", "content": "sunny"}, note]
    plain = server.post(CHAT, request_for(CHAT, limit=1, messages=chat, **NO_THINKING))["usage"]
    assert plain["prompt_tokens"] == second["input_tokens"] + second["cache_read_input_tokens"]
    assert plain["prompt_cache_hit_tokens"] == whole_pages(plain["prompt_tokens"] - 1)
    assert plain["prompt_cache_hit_tokens"] > second["cache_read_input_tokens"]


@pytest.mark.parametrize("dialect", ["preview", "0731"])
def test_effort_follows_the_checkpoint(tmp_path, dialect):
    strings = json.loads((DEMO / "prompt_strings.json").read_bytes())
    texts = ["", strings["effort_a"], strings["effort_b"]]
    if dialect == "preview":
        texts = ["", "", strings["effort_a"]]
        del strings["effort_b"]
    (tmp_path / "prompt_strings.json").write_text(json.dumps(strings))
    for file in DEMO.iterdir():
        if not (tmp_path / file.name).exists():
            (tmp_path / file.name).symlink_to(file)

    levels = {"minimal": 0, "low": 0, "medium": 1, "high": 1, "xhigh": 2, "max": 2}
    with Server(model=tmp_path) as server:
        for effort, level in levels.items():
            chat = {"messages": [user("Hi")], "reasoning_effort": effort}
            expected = f"<｜begin▁of▁sentence｜>{texts[level]}<｜User｜>Hi<｜Assistant｜><think>"
            assert server.prompt_text(**chat) == expected
            responses = request_for(RESPONSES, "Hi", limit=1, reasoning={"effort": effort})
            messages = request_for(MESSAGES, "Hi", limit=1, output_config={"effort": effort})
            for route, request in [(RESPONSES, responses), (MESSAGES, messages)]:
                usage = server.post(route, request)["usage"]
                assert usage["input_tokens"] == len(server.tokenize(**chat))
        assert server.ask(CHAT, request_for(CHAT, reasoning_effort="extreme"))[0] == 400


@pytest.mark.parametrize("route", CONVERSATION_ROUTES)
def test_deltas_add_up_wherever_the_limit_falls(server, route):
    full = whole(server, route, request_for(route))
    assert (full.reasoning, full.content) == ("7 plus 8 makes 15.", "7 + 8 = 15.")
    for limit in range(1, full.tokens + 1):
        request = request_for(route, limit=limit)
        reply = whole(server, route, request)
        assert streamed(server, route, request) == reply
        assert full.reasoning.startswith(reply.reasoning)
        assert full.content.startswith(reply.content)
        assert (reply.tokens, reply.cut_off) == (limit, limit < full.tokens)


@pytest.mark.parametrize("text", ["<", "\n"])
def test_text_that_might_have_been_markup_is_flushed(server, text):
    (token,) = server.tokenize(prompt=text)
    fields = {"tools": [chat_tool(WEATHER)], "logit_bias": {token: 100}, **NO_THINKING}
    request = request_for(CHAT, limit=2, **fields)
    assert (
        streamed(server, CHAT, request).content == whole(server, CHAT, request).content == text * 2
    )


@pytest.mark.parametrize("route", CONVERSATION_ROUTES)
def test_a_cut_off_call_is_not_offered(narrow, route):
    def request(limit):
        return request_for(route, ASK_WEATHER, limit, tools=[TOOL_OF[route](WEATHER)])

    full = whole(narrow, route, request(200))
    assert full.calls == [("get_weather", {"city": "Paris"})]
    offered = []
    for limit in range(1, full.tokens, 2):
        reply = streamed(narrow, route, request(limit))
        assert reply.cut_off
        assert "DSML" not in reply.reasoning + reply.content
        assert reply.calls in ([], full.calls)
        offered.append(bool(reply.calls))
    assert offered == sorted(offered)
    assert offered.count(False) > offered.count(True)


def test_only_a_declared_tool_is_called(server):
    tool = fixed_tool({"place": "Paris"}) | {"name": "forecast"}
    reply = whole(server, CHAT, forcing(CHAT, tool, **NO_THINKING))
    assert reply.calls[0] == ("forecast", {"place": "Paris"})


@pytest.mark.parametrize("route", CONVERSATION_ROUTES)
@pytest.mark.parametrize(
    "arguments",
    [
        {"code": "007", "flag": "true", "count": 7, "grid": [[1, 2], [], [None]], "text": 'é "\n<'},
        {"arguments": {"city": "Paris"}},
    ],
    ids=["types", "named-arguments"],
)
def test_arguments_keep_their_types(server, route, arguments):
    request = forcing(route, fixed_tool(arguments))
    reply = whole(server, route, request)
    assert reply.calls[0] == ("get_weather", arguments)
    assert streamed(server, route, request) == reply


def test_constraints_start_when_reasoning_ends():
    schema = {"type": "object", "properties": {"sum": {"enum": [15, 16]}}, "required": ["sum"]}
    schema["additionalProperties"] = False
    form = {"type": "json_schema", "name": "sum", "schema": schema}
    formats = {
        CHAT: {"response_format": {"type": "json_schema", "json_schema": form}},
        RESPONSES: {"text": {"format": form}},
        MESSAGES: {"output_config": {"format": form}},
    }
    replies = []
    for depth in (0, 3):
        with Server("--num-speculative-tokens", depth) as server:
            for route, fields in formats.items():
                answer = streamed(server, route, request_for(route, limit=400, **fields))
                call = streamed(server, route, forcing(route, fixed_tool({"city": "Oslo"})))
                replies.append((answer, call))
            assert (server.metrics()["spec_decode_num_accepted_tokens_total"] > 0) == (depth > 0)

    answer, call = replies[0]
    assert replies == [(answer, call)] * 6
    assert answer.reasoning and call.reasoning
    assert json.loads(answer.content) in ({"sum": 15}, {"sum": 16})
    assert (call.content, call.calls[0]) == ("", ("get_weather", {"city": "Oslo"}))


def test_odd_history_is_served_alike_by_every_protocol(server):
    """No reasoning, results out of order, a call left unanswered, and an empty turn."""
    cities = {"a": "Oslo", "b": "Rome", "c": "Lima"}
    results = {"b": "warm " * 40, "a": "cold " * 40}
    ending = [user("Stop."), {"role": "assistant", "content": ""}, user("Go on. " * 40)]
    calls, items, blocks = [], [], []
    for key, city in cities.items():
        function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
        calls.append({"id": key, "type": "function", "function": function})
        items.append({"type": "function_call", "call_id": key, **function})
        blocks.append(
            {"type": "tool_use", "id": key, "name": "get_weather", "input": {"city": city}}
        )
    chat = [{"role": "assistant", "content": None, "tool_calls": calls}]
    messages = [{"role": "assistant", "content": blocks}, user([])]
    for key, text in results.items():
        chat.append({"role": "tool", "tool_call_id": key, "content": text})
        items.append({"type": "function_call_output", "call_id": key, "output": text})
        messages[1]["content"].append({"type": "tool_result", "tool_use_id": key, "content": text})

    def request(route, key, middle):
        history = {key: [user(ASK_WEATHER), *middle, *ending]}
        return request_for(route, limit=8, tools=[TOOL_OF[route](WEATHER)]) | history

    prompt = server.prompt_text(**request(CHAT, "messages", chat))
    assert prompt.index("cold") < prompt.index("warm") < prompt.index("Stop.")
    length = server.post(CHAT, request(CHAT, "messages", chat))["usage"]["prompt_tokens"]
    pages = whole_pages(length - 1)
    usage = server.post(RESPONSES, request(RESPONSES, "input", items))["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (
        length,
        pages,
    )
    usage = server.post(MESSAGES, request(MESSAGES, "messages", messages))["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (length - pages, pages)


@pytest.mark.parametrize("route", ROUTES)
def test_a_queued_stream_is_kept_alive_with_events(server, narrow, route):
    with ExitStack() as stack:
        with narrow.occupied():
            events = stack.enter_context(narrow.streaming(route, request_for(route)))
            early = list(islice(events, 12))
            narrow.wait_for_load(running=1, waiting=1)
        reply = from_events(route, early + list(events))
    assert reply == whole(server, route, request_for(route))
    if route == MESSAGES:
        assert {"ping", "content_block_delta"} <= {event["type"] for event in early}


def test_a_queued_whole_reply_is_kept_alive_with_blank_lines(narrow):
    with narrow.connection() as connection:
        with narrow.occupied():
            connection.request("POST", CHAT, json.dumps(request_for(CHAT)))
            response = connection.getresponse()
            assert (response.status, response.read(3)) == (200, b"\n\n\n")
        assert json.load(response)["choices"][0]["message"]["content"] == "7 + 8 = 15."


def test_a_long_call_is_kept_alive_with_events(narrow):
    request = forcing(CHAT, fixed_tool({"city": "Llanfair " * 30}), max_tokens=1000)
    deltas = [chunk["choices"][0]["delta"] for chunk in narrow.stream(CHAT, request)]
    reasoning_end = max(i for i, delta in enumerate(deltas) if delta.get("reasoning_content"))
    call_start = min(i for i, delta in enumerate(deltas) if "tool_calls" in delta)
    assert {} in deltas[reasoning_end:call_start]


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_the_queue_cancels(narrow, stream):
    with narrow.occupied():
        before = narrow.metrics()["prompt_tokens_total"]
        with narrow.connection() as connection:
            connection.request("POST", CHAT, json.dumps(endless(CHAT, stream=stream)))
            narrow.wait_for_load(running=1, waiting=1)
        narrow.wait_for_load(running=1, waiting=0)
    narrow.wait_for_load(running=0, waiting=0)
    assert narrow.metrics()["prompt_tokens_total"] == before


@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_resumes_the_prefill(narrow, stream):
    prompt = [300 + stream + i % 97 for i in range(40_000)]
    steps = narrow.metrics()["steps_total"]
    with narrow.connection() as connection:
        request = request_for(COMPLETIONS, prompt, stream=stream)
        connection.request("POST", COMPLETIONS, json.dumps(request))
        wait_until(lambda: narrow.metrics()["steps_total"] > steps + 3 * PAGE / 16)
        assert narrow.ask("/health")[0] == 200
    narrow.wait_for_load(running=0, waiting=0)
    narrow.wait_for_log(r" 499 .* prompt=40000 .* completion=0 .*finish=cancelled")

    usage = narrow.post(COMPLETIONS, request_for(COMPLETIONS, prompt[: 3 * PAGE + 1], 1))["usage"]
    assert usage["prompt_cache_hit_tokens"] == 3 * PAGE


def codex_request(**fields):
    patch = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    weather = responses_tool(fixed_tool({"city": "Paris"}))
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    return {
        "model": "gpt-5-codex",
        "instructions": "Be concise.",
        "input": [
            {
                "type": "message",
                "role": "developer",
                "content": [{"type": "input_text", "text": "Hi"}],
            },
            user("Edit the file."),
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "gAAAA"},
            {"type": "web_search_call", "status": "completed"},
            {"type": "custom_tool_call", "call_id": "1", "name": "apply_patch", "input": "+ a"},
            {"type": "custom_tool_call_output", "call_id": "1", "output": [image]},
            user([{"type": "input_text", "text": ASK_WEATHER}]),
        ],
        "tools": [
            {"type": "custom", "name": "apply_patch", "description": "Edit.", "format": patch},
            {"type": "namespace", "name": "mcp__sky", "description": "", "tools": [weather]},
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "none", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "0198",
        "text": {"verbosity": "low"},
        "temperature": 0,
        "max_output_tokens": 300,
    } | fields


def test_codex_tools_come_back_as_declared(server):
    def first_call(choice, **fields):
        events = server.stream(RESPONSES, codex_request(tool_choice=choice, **fields))
        return next(e["item"] for e in events if e["type"] == "response.output_item.done")

    call = first_call({"type": "function", "name": "get_weather", "namespace": "mcp__sky"})
    assert (call["type"], call["namespace"], call["name"]) == (
        "function_call",
        "mcp__sky",
        "get_weather",
    )
    call = first_call({"type": "custom", "name": "apply_patch"})
    assert (call["type"], call["name"]) == ("custom_tool_call", "apply_patch")
    assert not call["input"].startswith('{"input"')


def test_developer_instructions_are_kept(server):
    def length(role):
        messages = [{"role": role, "content": "Answer in English."}, user("Hi")]
        chat = server.post(CHAT, request_for(CHAT, limit=1, messages=messages))
        response = server.post(RESPONSES, request_for(RESPONSES, messages, limit=1))
        return chat["usage"]["prompt_tokens"], response["usage"]["input_tokens"]

    assert len({*length("developer"), *length("system")}) == 1


def test_claude_code_is_served(server):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    call = {"type": "tool_use", "id": "1", "name": "Read", "input": {}}
    request = request_for(MESSAGES, model="claude-opus-4-6", metadata={"user_id": "u"}, limit=4) | {
        "messages": [
            user([image, text_block("Look.")]),
            {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "AA"}, call]},
            user(
                [{"type": "tool_result", "tool_use_id": "1", "content": [image], "is_error": True}]
            ),
        ],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}, messages_tool(WEATHER)],
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    assert streamed(server, MESSAGES, request).tokens > 0
    status, body = server.ask(MESSAGES, request | {"messages": [user([image])]})
    assert (status, "reads only text" in body["error"]["message"]) == (400, True)


def test_output_is_capped_and_overflow_has_the_usual_error():
    with Server("--max-model-len", PAGE) as server:
        for route in ROUTES:
            reply = whole(server, route, request_for(route, limit=32_000, ignore_eos=True))
            assert reply.cut_off and PAGE / 2 < reply.tokens < PAGE

            status, body = server.ask(route, request_for(route, "word " * 200, stream=True))
            assert status == 400
            if route == MESSAGES:
                assert re.match(
                    r"prompt is too long: \d{3} tokens > 128 max", body["error"]["message"]
                )
            else:
                assert body["error"]["code"] == "context_length_exceeded"
                assert body["error"]["message"].startswith(
                    "This model's maximum context length is 128"
                )

        agent = {"User-Agent": "codex_cli_rs/0.150.0"}
        last = server.stream(RESPONSES, request_for(RESPONSES, "word " * 200), agent)[-1]
        assert last["type"] == "response.failed"
        assert last["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("route", "declare", "several", "one"),
    [
        (CHAT, chat_tool, {"tool_choice": "required"}, {"parallel_tool_calls": False}),
        (RESPONSES, responses_tool, {"tool_choice": "required"}, {"parallel_tool_calls": False}),
        (
            MESSAGES,
            messages_tool,
            {"tool_choice": {"type": "any"}},
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        ),
    ],
    ids=["chat", "responses", "messages"],
)
def test_parallel_calls_can_be_forbidden(server, route, declare, several, one):
    ring = {"name": "ring", "description": "", "parameters": {"type": "object", "properties": {}}}
    # The model then opens a call wherever it could close the block.
    bias = {server.tokenize(prompt=text)[0]: 100 for text in ("</think>", "<", "｜DSML｜")}
    request = request_for(route, limit=200, tools=[declare(ring)], logit_bias=bias, **several)
    assert len(whole(server, route, request).calls) > 1
    reply = whole(server, route, request | one)
    assert (reply.calls, reply.cut_off) == ([("ring", {})], False)


def test_only_a_text_that_cannot_fit_is_refused_by_its_size():
    with Server("--max-model-len", PAGE) as server:
        for route in ROUTES:
            status, body = server.ask(route, request_for(route, "word " * 100_000))
            assert status == 400
            assert re.search(r"The prompt has \d+ or more", body["error"]["message"])

        vocabulary = json.loads((DEMO / "tokenizer.json").read_bytes())
        longest = max((token["content"] for token in vocabulary["added_tokens"]), key=len)
        full = server.post(COMPLETIONS, request_for(COMPLETIONS, longest * PAGE, limit=0))
        assert full["usage"]["prompt_tokens"] == PAGE

        old = {"role": "assistant", "content": "Hi", "reasoning_content": "word " * 100_000}
        server.post(CHAT, request_for(CHAT, limit=1, messages=[user("Hi"), old, user("Hi")]))


@pytest.mark.parametrize("place", ["description", "arguments", "reasoning"])
def test_a_hopeless_prompt_is_given_up_wherever_its_text_is(place):
    text = {place: "word " * 400_000}
    tool = chat_tool(WEATHER | {"description": text.get("description", "")})
    call = {"id": "1", "function": {"name": "f", "arguments": text.get("arguments", "{}")}}
    answer = {"role": "assistant", "reasoning_content": text.get("reasoning"), "tool_calls": [call]}
    messages = [user("Hi"), answer, {"role": "tool", "tool_call_id": "1", "content": "ok"}]
    with Server("--max-model-len", PAGE) as server:
        status, body = server.ask(CHAT, {"messages": messages, "tools": [tool]})
    assert (status, body["error"]["code"]) == (400, "context_length_exceeded")
    assert " or more" in body["error"]["message"]


def test_tools_that_could_never_be_called_are_refused(server):
    inner = {"type": "namespace", "name": "b", "tools": []}
    outer = {"type": "namespace", "name": "a", "tools": [inner]}
    status, body = server.ask(RESPONSES, request_for(RESPONSES, tools=[outer]))
    assert (status, body["error"]["param"]) == (400, "tools[0].tools[0]")
