"""Other servers' fields, the server's defaults, stored responses, and calls in streams."""

import json
import subprocess

import pytest
from replies import streamed, whole
from serving import (
    BINARY,
    CHAT,
    COMPLETIONS,
    MESSAGES,
    NO_THINKING,
    PAGE,
    RESPONSES,
    ROUTES,
    WEATHER,
    Server,
    chat_tool,
    messages_tool,
    request_for,
    responses_tool,
    user,
)

pytest_plugins = ["serving"]

TOOL_OF = {CHAT: chat_tool, RESPONSES: responses_tool, MESSAGES: messages_tool}
ASK_WEATHER = "What is the weather in Paris?"
LONG = "Sixteen is a number. " * 60


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A random model, which has the tokens for a suffix, behind many flags."""
    folder = tmp_path_factory.mktemp("tiny")
    subprocess.run([BINARY, "synth", "tiny", folder], check=True, capture_output=True)
    flags = [
        *("--default-chat-template-kwargs", '{"thinking": false}'),
        *("--override-generation-config", '{"temperature": 0, "max_new_tokens": 9}'),
        *("--thinking-token-budget", 3, "--response-store-size", 0, "--max-model-len", 512),
        *("--sort-tool-keys", "--refuse-images", "--open-responses-events"),
        *("--metrics-prefix", "vllm:", "--tool-call-parser", "deepseek_v4", "--trust_remote_code"),
    ]
    with Server(*flags, model=folder) as server:
        yield server


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("route", ROUTES)
def test_each_spelling_of_a_constraint_is_enforced(server, route):
    schema = {"enum": [[4, 2]]}
    for fields in [
        {"structured_outputs": {"json": schema}},
        {"guided_json": json.dumps(schema)},
        {"json_schema": schema, "grammar": "", "bad_words": []},
        {"format": schema},
        {"response_format": {"type": "json_object", "schema": schema}},
    ]:
        reply = whole(server, route, request_for(route, **NO_THINKING, **fields))
        assert json.loads(reply.content) == [4, 2]
    status, body = server.ask(route, request_for(route, guided_json=schema, regex="a"))
    assert (status, "`guided_json`" in body["error"]["message"]) == (400, True)


def test_a_rule_for_whitespace_is_refused_by_name(server):
    for name, fields in {
        "guided_whitespace_pattern": {"guided_whitespace_pattern": " ?"},
        "whitespace_pattern": {"structured_outputs": {"json": {}, "whitespace_pattern": " ?"}},
        "disable_any_whitespace": {"structured_outputs": {"disable_any_whitespace": True}},
    }.items():
        status, body = server.ask(CHAT, request_for(CHAT, **fields))
        assert (status, body["error"]["param"].split(".")[-1]) == (400, name)


def test_minus_one_sets_no_minimum(server):
    request = request_for(CHAT, seed=1)
    unset = whole(server, CHAT, {**request, "min_tokens": -1})
    assert unset.content == whole(server, CHAT, request).content


def test_ollamas_options_count_as_fields_at_the_top(server):
    def text(**fields):
        return whole(server, COMPLETIONS, {"prompt": "Once", **fields}).content

    settings = {"seed": 3, "temperature": 2, "num_predict": 30}
    expected = text(**settings)
    assert text(options=settings) == expected
    stop = expected[-3:]
    assert text(options={**settings, "stop": [stop]}) == expected.partition(stop)[0]
    assert text(options={"seed": 4, "temperature": 0, "num_predict": 1}, **settings) == expected


@pytest.mark.parametrize("route", TOOL_OF)
def test_thinking_can_be_switched_and_bounded(server, route):
    def reasoning(**fields):
        return whole(server, route, request_for(route) | {"thinking": None} | fields).reasoning

    full = reasoning(think=True)
    assert full == reasoning(model="deepseek-reasoner") != ""
    assert reasoning(enable_thinking=False) == reasoning(model="deepseek-chat") == ""
    assert reasoning(think=True, include_reasoning=False) == ""
    budget = {"type": "enabled", "budget_tokens": 2}
    short = reasoning(think=True, thinking_token_budget=2)
    assert short == reasoning(thinking=budget) and full.startswith(short) and "" < short < full
    assert reasoning(thinking=budget, thinking_token_budget=-1) == full


def test_the_servers_defaults_yield_to_a_request(tuned, server):
    def ask(**fields):
        return tuned.post(CHAT, {"messages": [user("Hi")], "ignore_eos": True} | fields)

    def counts(reply):
        usage = reply["usage"]
        return usage["completion_tokens_details"]["reasoning_tokens"], usage["completion_tokens"]

    assert counts(ask()) == (0, 9)
    assert ask()["choices"] == ask()["choices"] != ask(temperature=1, seed=1)["choices"]
    assert counts(ask(reasoning_effort="low")) == (3, 9)
    assert counts(ask(think=True, thinking_token_budget=5, n_predict=12)) == (5, 12)
    assert ask(max_tokens=-1)["usage"]["total_tokens"] == 512
    assert ask(temperature=1, seed=-1)["choices"] != ask(temperature=1, seed=-1)["choices"]
    assert ask()["system_fingerprint"] != server.post(CHAT, request_for(CHAT))["system_fingerprint"]


def test_the_flags_for_other_clients_take_effect(tuned):
    def tokens(schema, arguments):
        call = {"function": {"name": "f", "arguments": json.dumps(arguments)}}
        tool = chat_tool({"name": "f", "parameters": schema})
        return tuned.tokenize(messages=[{"role": "assistant", "tool_calls": [call]}], tools=[tool])

    one, other = {"a": [{"x": 1, "y": 2}], "b": 0}, {"b": 0, "a": [{"y": 2, "x": 1}]}
    assert tokens(one, one) == tokens(other, other)
    parts = [{"type": "text", "text": "Look."}, {"type": "image_url"}]
    assert tuned.ask(CHAT, {"messages": [user(parts)]})[0] == 400
    events = tuned.stream(RESPONSES, {"input": "Hi", "think": True})
    assert "response.reasoning.delta" in {event["type"] for event in events}
    assert tuned.ask(f"{RESPONSES}/{events[-1]['response']['id']}")[0] == 404
    assert "vllm:num_requests_running" in tuned.metrics()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--gpu-memory-utilization=0.9"], "Use --memory"),
        (["--default-chat-template-kwargs", '{"thinkng": false}'], "`thinkng` is not known"),
        (["--override-generation-config", '{"top_p": 2}'], "`top_p` must be from 0 to 1"),
    ],
)
def test_a_flag_that_cannot_work_gets_advice(flags, advice):
    done = subprocess.run([BINARY, "serve", "--port", "0", *flags], capture_output=True, timeout=60)
    assert (done.returncode, advice in done.stderr.decode()) == (2, True)


def test_the_fingerprint_follows_the_precision_and_not_the_threads(server):
    def fingerprint(running):
        return running.post(COMPLETIONS, request_for(COMPLETIONS, limit=1))["system_fingerprint"]

    with Server("--threads", 2) as same, Server("--precision", "f32") as other:
        assert fingerprint(server) == fingerprint(same) != fingerprint(other)


def test_a_suffix_frames_the_prompt_and_truncation_cuts_it(tuned):
    def prompt(text, **fields):
        request = request_for(COMPLETIONS, text, 1, return_token_ids=True, **fields)
        return tuned.post(COMPLETIONS, request)["choices"][0]["prompt_token_ids"]

    assert prompt("a", suffix="b") == prompt("<｜fim▁begin｜>a<｜fim▁hole｜>b<｜fim▁end｜>")
    assert prompt([5, 6, 7], truncate_prompt_tokens=2) == [6, 7]
    assert prompt([5, 6, 7], truncate_prompt_tokens=2, truncation_side="right") == [5, 6]


@pytest.mark.parametrize("words", [400, 100_000])
def test_an_error_names_the_prompt_in_a_batch(tuned, words):
    status, body = tuned.ask(COMPLETIONS, {"prompt": ["a", "word " * words, "b"]})
    assert (status, body["error"]["param"]) == (400, "prompt[1]")
    assert body["error"]["message"].startswith("This model's maximum context length")


def test_prompt_logprobs_are_the_scores_of_echo(server):
    chat = server.post(CHAT, request_for(CHAT, limit=1, prompt_logprobs=2, return_token_ids=True))
    tokens, scores = chat["prompt_token_ids"], chat["prompt_logprobs"]
    request = request_for(COMPLETIONS, tokens, 0, echo=True, logprobs=0, prompt_logprobs=2)
    (choice,) = server.post(COMPLETIONS, request)["choices"]
    assert choice["prompt_logprobs"] == scores
    own = [each and each[str(token)]["logprob"] for token, each in zip(tokens, scores, strict=True)]
    assert own == choice["logprobs"]["token_logprobs"]
    assert all({1, 2} <= {score["rank"] for score in each.values()} for each in scores[1:])
    assert all(len(top) == 1 for top in choice["logprobs"]["top_logprobs"][1:])


def test_a_choice_says_what_stopped_it(server):
    request = request_for(CHAT, stop=["?", " ="], **NO_THINKING)
    assert server.stream(CHAT, request)[-1]["choices"][0]["stop_reason"] == " ="
    assert (
        streamed(server, CHAT, request | {"include_stop_str_in_output": True}).content == "7 + 8 ="
    )
    (token,) = server.tokenize(prompt=".")
    for fields, reason in [({"stop_token_ids": [token]}, token), ({}, None)]:
        assert server.post(CHAT, request_for(CHAT, **fields))["choices"][0]["stop_reason"] == reason


def test_a_salt_keeps_caches_apart(server):
    def hit(**fields):
        return cached(
            server.post(COMPLETIONS, request_for(COMPLETIONS, "Salt. " + LONG, 1, **fields))
        )

    assert [hit(), hit(cache_salt="a"), hit(cache_salt="b"), hit(cache_prompt=False)] == [0] * 4
    assert hit(cache_salt="a") == hit() >= PAGE


def test_a_choice_of_tools_keeps_the_cache_and_is_enforced(server):
    tools = [chat_tool(WEATHER), chat_tool({"name": "ring"})]
    messages = [{"role": "system", "content": LONG}, user(ASK_WEATHER)]
    request = request_for(CHAT, limit=80, messages=messages, tools=tools, **NO_THINKING)
    pages = (server.post(CHAT, request)["usage"]["prompt_tokens"] - 1) // PAGE * PAGE
    for choice, names in [("none", set()), ({"function": {"name": "ring"}}, {"ring"})]:
        bias = {server.tokenize(prompt="｜DSML｜")[0]: 100} if choice == "none" else {}
        reply = server.post(CHAT, request | {"tool_choice": choice, "logit_bias": bias})
        message = reply["choices"][0]["message"]
        assert cached(reply) >= pages
        assert {call["function"]["name"] for call in message.get("tool_calls", [])} == names
        assert "DSML" not in (message["content"] or "")


def test_the_log_tells_of_a_near_miss_and_once_of_a_hosted_tool(server):
    prompts = []
    for day in ("Monday", "Friday"):
        messages = [{"role": "system", "content": f"It is {day}."}, user("Near. " + LONG)]
        request = request_for(CHAT, limit=1, messages=messages, tools=[{"type": "x_search"}])
        server.post(CHAT, request)
        prompts.append(server.tokenize(**request))
    position = next(i for i, (a, b) in enumerate(zip(*prompts, strict=False)) if a != b)
    server.wait_for_log(f"near miss .* at token {position}, in the effort text, the system message")
    assert server.log().count('"x_search"') == 1


@pytest.mark.parametrize("route", TOOL_OF)
def test_a_call_streams_while_it_is_written(server, route):
    request = request_for(route, ASK_WEATHER, 200, tools=[TOOL_OF[route](WEATHER)])
    full = whole(server, route, request)
    assert streamed(server, route, request) == full
    key = "max_output_tokens" if route == RESPONSES else "max_tokens"
    # Without the tags that close the call.
    closing = len(server.tokenize(prompt="</｜DSML｜invoke>\n</｜DSML｜tool_calls>"))
    short = request | {key: full.tokens - closing - 1}
    text = json.dumps(server.stream(route, short))
    assert "get_weather" in text and '\\"city\\": \\"' in text and '}"' not in text
    assert whole(server, route, short).calls == []


def test_a_custom_tool_works_in_chat(server):
    note = {"type": "custom", "custom": {"name": "note"}}
    request = request_for(CHAT, ASK_WEATHER, 200, tools=[note], tool_choice=note, **NO_THINKING)
    request["parallel_tool_calls"] = False
    (call,) = (
        server.openai()
        .chat.completions.create(model="any", messages=[], extra_body=request)
        .choices[0]
        .message.tool_calls
    )
    deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, request)]
    parts = [part["custom"]["input"] for delta in deltas for part in delta.get("tool_calls", [])]
    assert (call.custom.name, call.custom.input) == ("note", "".join(parts))


def test_the_role_waits_for_the_first_token_and_keep_alives_are_brief():
    with Server("--max-num-seqs", 1, "--keep-alive-interval", 0.05) as server, server.occupied():
        request = request_for(RESPONSES, instructions=LONG, tools=[responses_tool(WEATHER)])
        with server.streaming(RESPONSES, request) as events:
            created, _, keep_alive = (next(events)["response"] for _ in range(3))
        assert created["instructions"] == LONG and created["tools"][0]["strict"] is False
        assert (keep_alive["instructions"], keep_alive["tools"]) == (None, [])
    with Server("--max-num-seqs", 1, "--keep-alive-interval", 600) as server:
        chunks = server.stream(
            CHAT, request_for(CHAT, stream_options={"continuous_usage_stats": True})
        )
        assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
        assert chunks[0]["usage"]["completion_tokens"] > 0


def test_stored_responses_stand_for_their_items(server):
    client = server.openai()
    tools = [responses_tool(WEATHER)]
    common = {"model": "any", "temperature": 0, "tools": tools}
    first = client.responses.create(input=ASK_WEATHER, **common)
    assert client.responses.retrieve(first.id) == first
    result = {
        "type": "function_call_output",
        "call_id": first.output[-1].call_id,
        "output": "sunny",
    }
    items = [item.model_dump(exclude_none=True) for item in first.output]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    replies = [
        client.responses.create(input=[user(ASK_WEATHER), *items, result], store=False, **common),
        client.responses.create(input=[user(ASK_WEATHER), *references, result], **common),
        client.responses.create(input=[result], previous_response_id=first.id, **common),
    ]
    assert len({(reply.usage.input_tokens, reply.output_text) for reply in replies}) == 1
    assert server.ask(f"{RESPONSES}/{replies[0].id}")[0] == 404

    # A response holds its whole past, so it outlives the ones before it.
    client.responses.delete(first.id)
    assert server.ask(RESPONSES, {"input": references})[0] == 400
    later = {"input": "Hi", "tools": tools}
    counts = [
        server.post(RESPONSES + "/input_tokens", later | {"previous_response_id": reply.id})
        for reply in replies[1:]
    ]
    assert counts[0] == counts[1] and counts[0]["input_tokens"] > replies[0].usage.total_tokens


def test_a_compaction_takes_the_place_of_the_history(server):
    history = [user("What is 7 + 8?"), {"role": "assistant", "content": LONG}]
    compacted = server.openai().responses.compact(
        model="any", input=history, extra_body={"temperature": 0}
    )
    kept, summary = (item.to_dict(warnings=False) for item in compacted.output)
    assert (kept["content"][0]["text"], summary["type"]) == ("What is 7 + 8?", "compaction")

    def count(items):
        return server.post(RESPONSES + "/input_tokens", {"input": items})["input_tokens"]

    assert count([kept]) < count([kept, summary]) < count(history)
    assert server.ask(RESPONSES, {"input": [summary | {"encrypted_content": "gAAA"}]})[0] == 400
