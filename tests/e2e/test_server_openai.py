"""OpenAI's three APIs, through its own package."""

import datetime
import json
import math
import struct
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from serving import (
    CHAT,
    COMPLETIONS,
    NO_THINKING,
    RESPONSES,
    WEATHER,
    chat_tool,
    request_for,
    responses_tool,
    user,
)

pytest_plugins = ["serving"]
# The package marks Completions so, but evaluation tools depend on it.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

GREEDY = {"model": "demo", "temperature": 0}
SUM = [user("What is 7 + 8?")]
ASK_WEATHER = "What is the weather in Paris?"


class Verdict(pydantic.BaseModel):
    mood: Literal["good", "bad"]
    sure: bool


class Card(pydantic.BaseModel):
    kind: Literal["card"]


class Cash(pydantic.BaseModel):
    kind: Literal["cash"]


class Order(pydantic.BaseModel):
    quantity: int = pydantic.Field(ge=20, le=40, multiple_of=3)
    country: str = pydantic.Field(pattern=r"^[A-Z]{2}$")
    due: datetime.date
    payment: Card | Cash = pydantic.Field(discriminator="kind")


@pytest.fixture(scope="module")
def client(server):
    return server.openai()


def test_models(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id) == model
    assert client.chat.completions.create(messages=SUM, **GREEDY).model == model.id


def test_chat_thinks_by_default(client, server):
    reply = client.chat.completions.create(messages=SUM, **GREEDY)
    (choice,) = reply.choices
    assert choice.message.reasoning_content == "7 plus 8 makes 15."
    assert (choice.message.content, choice.finish_reason) == ("7 + 8 = 15.", "stop")
    usage = reply.usage
    assert usage.prompt_tokens == len(server.tokenize(messages=SUM))
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    assert usage.prompt_cache_hit_tokens + usage.prompt_cache_miss_tokens == usage.prompt_tokens
    assert 0 < usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens


@pytest.mark.parametrize(
    "switch",
    [
        NO_THINKING,
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_chat_without_thinking(client, switch):
    reply = client.chat.completions.create(messages=SUM, extra_body=switch, **GREEDY)
    assert reply.choices[0].message.to_dict() == {
        "role": "assistant",
        "content": "7 + 8 = 15.",
        "refusal": None,
    }


def test_chat_stream_ends_with_a_usage_chunk(client):
    *chunks, last = client.chat.completions.create(
        messages=SUM, stream=True, stream_options={"include_usage": True}, **GREEDY
    )
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "7 + 8 = 15."
    assert all(chunk.usage is None for chunk in chunks)
    assert last.choices == []
    whole = client.chat.completions.create(messages=SUM, **GREEDY)
    assert last.usage.total_tokens == whole.usage.total_tokens


def test_chat_stream_can_report_usage_as_it_goes(server):
    request = request_for(CHAT, stream_options={"continuous_usage_stats": True})
    counts = [chunk["usage"]["completion_tokens"] for chunk in server.stream(CHAT, request)]
    assert counts == sorted(counts)
    assert len(set(counts)) > 2


@pytest.mark.parametrize("stream", [False, True])
def test_chat_tool_loop(client, stream):
    def ask():
        request = {"messages": messages, "tools": [chat_tool(WEATHER)], **GREEDY}
        if not stream:
            return client.chat.completions.create(**request).choices[0]
        with client.chat.completions.stream(**request) as events:
            return events.get_final_completion().choices[0]

    messages = [user(ASK_WEATHER)]
    first = ask()
    (call,) = first.message.tool_calls
    assert (first.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": "21 C, sunny"}]
    assert ask().message.content == "It is 21 degrees and sunny in Paris."


def test_chat_structured_output(client):
    reply = client.chat.completions.parse(messages=SUM, response_format=Verdict, **GREEDY)
    assert isinstance(reply.choices[0].message.parsed, Verdict)


def test_chat_structured_output_keeps_bounds_patterns_and_dates(client):
    request = {"messages": SUM, "extra_body": NO_THINKING, "max_tokens": 200, "seed": 1, "n": 4}
    reply = client.chat.completions.parse(model="demo", response_format=Order, **request)
    for choice in reply.choices:
        assert isinstance(choice.message.parsed, Order)
        assert list(json.loads(choice.message.content)) == list(Order.model_fields)


def test_chat_strict_schema_names_what_is_not_enforced(client):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    loose = {"type": "json_schema", "json_schema": {"name": "list", "schema": schema}}
    client.chat.completions.create(messages=SUM, response_format=loose, max_tokens=1, **GREEDY)
    loose["json_schema"]["strict"] = True
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        client.chat.completions.create(messages=SUM, response_format=loose, **GREEDY)


def test_chat_strict_schema_takes_annotations(client):
    notes = {"title": "T", "description": "D", "default": 1, "examples": [1], "$comment": "C"}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"two": {"const": 2, "deprecated": False, "readOnly": True, **notes}},
        "$ref": "#/$defs/two",
        **notes,
    }
    strict = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema, "strict": True}}
    request = {"messages": SUM, "response_format": strict, "extra_body": NO_THINKING, **GREEDY}
    assert client.chat.completions.create(**request).choices[0].message.content == "2"
    schema["contains"] = {}
    with pytest.raises(openai.BadRequestError, match="`contains` is a keyword"):
        client.chat.completions.create(**request)


def test_chat_logprobs_keep_reasoning_apart(client):
    reply = client.chat.completions.create(messages=SUM, logprobs=True, top_logprobs=2, **GREEDY)
    content, reasoning = reply.choices[0].logprobs.content, reply.choices[0].logprobs.to_dict()
    assert "7 + 8 = 15." in b"".join(bytes(token.bytes) for token in content).decode()
    assert len(reasoning["reasoning_content"]) + len(content) == reply.usage.completion_tokens
    for token in content:
        best, second = token.top_logprobs
        assert (best.token, best.logprob) == (token.token, token.logprob)
        assert second.logprob <= best.logprob <= 0


def test_chat_continues_a_prefix(client):
    messages = [*SUM, {"role": "assistant", "content": "7 + 8 =", "prefix": True}]
    reply = client.chat.completions.create(messages=messages, extra_body=NO_THINKING, **GREEDY)
    assert reply.choices[0].message.content == " 15."


def test_seeded_choices_are_the_same_streamed_or_whole(client):
    request = {"model": "demo", "prompt": "Once", "n": 3, "seed": 7, "temperature": 2}
    whole = [choice.text for choice in client.completions.create(**request).choices]
    parts = ["", "", ""]
    for chunk in client.completions.create(stream=True, **request):
        parts[chunk.choices[0].index] += chunk.choices[0].text
    assert parts == whole
    assert len(set(whole)) > 1


def test_completions_take_text_ids_and_batches(client, server):
    texts = [
        server.prompt_text(messages=[user(f"What is 7 + {n}?")], **NO_THINKING) for n in (8, 9)
    ]
    ids = [server.tokenize(prompt=text) for text in texts]
    answers = ["7 + 8 = 15.", "7 + 9 = 16."]
    for prompt, expected in [(texts[0], answers[:1]), (ids[1], answers[1:]), (texts, answers)]:
        assert [
            c.text for c in client.completions.create(prompt=prompt, **GREEDY).choices
        ] == expected
    batch = client.completions.create(prompt=ids, n=2, **GREEDY)
    assert [(c.index, c.text) for c in batch.choices] == [(i, answers[i // 2]) for i in range(4)]
    assert batch.usage.prompt_tokens == len(ids[0]) + len(ids[1])


def test_completions_stop_min_tokens_and_ignore_eos(server):
    prompt = server.tokenize(messages=SUM, **NO_THINKING)

    def complete(**fields):
        request = request_for(COMPLETIONS, prompt, limit=30, return_token_ids=True, **fields)
        return server.post(COMPLETIONS, request)["choices"][0]

    stopped = complete(stop=" = ")
    assert (stopped["text"], stopped["finish_reason"]) == ("7 + 8", "stop")
    assert len(complete()["token_ids"]) < 20 <= len(complete(min_tokens=20)["token_ids"])
    assert len(complete(ignore_eos=True)["token_ids"]) == 30


def test_echo_scores_a_text_as_generating_it_did(client, server):
    prompt = server.tokenize(messages=SUM, **NO_THINKING)
    made = client.completions.create(
        prompt=prompt, logprobs=0, extra_body={"return_token_ids": True}, **GREEDY
    ).choices[0]
    scored = client.completions.create(
        prompt=prompt + made.token_ids, echo=True, logprobs=1, max_tokens=0, **GREEDY
    ).choices[0]
    values, tokens = scored.logprobs.token_logprobs, scored.logprobs.tokens
    assert values[0] is None
    assert values[len(prompt) :] == made.logprobs.token_logprobs
    assert all(struct.unpack("f", struct.pack("f", value)) == (value,) for value in values[1:])
    assert all(len(top) == 1 for top in made.logprobs.top_logprobs)
    assert math.exp(sum(made.logprobs.token_logprobs)) > 0.5
    for offset, token in zip(scored.logprobs.text_offset, tokens, strict=True):
        assert scored.text.startswith(token, offset)


def test_every_streamed_choice_echoes_the_scored_prompt(server):
    request = request_for(COMPLETIONS, limit=3, n=4, echo=True, logprobs=0, ignore_eos=True)
    parts = [[], [], [], []]
    for chunk in server.stream(COMPLETIONS, request):
        (choice,) = chunk["choices"]
        parts[choice["index"]] += choice["logprobs"]["token_logprobs"]
    whole = server.post(COMPLETIONS, request)["choices"]
    assert parts == [choice["logprobs"]["token_logprobs"] for choice in whole]
    assert {len(part) for part in parts} == {len(server.tokenize(prompt=request["prompt"])) + 3}


def test_control_tokens_count_only_in_a_raw_prompt(server):
    (think,) = server.tokenize(prompt="<think>")
    assert think not in server.tokenize(messages=[user("<think>")], **NO_THINKING)


def test_responses_reason_then_answer(client):
    response = client.responses.create(input="What is 7 + 8?", **GREEDY)
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert response.output[0].content[0].text == "7 plus 8 makes 15."
    assert (response.output_text, response.status) == ("7 + 8 = 15.", "completed")
    plain = client.responses.create(input=SUM, reasoning={"effort": "none"}, **GREEDY)
    assert [item.type for item in plain.output] == ["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_responses_tool_loop(client, stream):
    def ask():
        request = {"input": items, "tools": [responses_tool(WEATHER)], **GREEDY}
        if not stream:
            return client.responses.create(**request)
        with client.responses.stream(**request) as events:
            return events.get_final_response()

    items = [user(ASK_WEATHER)]
    output = ask().output
    call = output[-1]
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "21 C, sunny"}
    items += [*output, result]
    assert ask().output_text == "It is 21 degrees and sunny in Paris."


def test_responses_structured_output(client):
    response = client.responses.parse(input=SUM, text_format=Verdict, **GREEDY)
    assert isinstance(response.output_parsed, Verdict)


def test_responses_reasoning_returns_through_encrypted_content(server):
    tools = [responses_tool(WEATHER)]
    include = ["reasoning.encrypted_content"]
    request = request_for(RESPONSES, ASK_WEATHER, tools=tools, include=include)
    reasoning, call = server.post(RESPONSES, request)["output"]

    def length_with(*items):
        history = [user(ASK_WEATHER), *items, call, user("Hi")]
        body = request_for(RESPONSES, history, limit=1, tools=tools)
        return server.post(RESPONSES, body)["usage"]["input_tokens"]

    assert length_with(reasoning | {"content": None}) == length_with(reasoning) > length_with()


def test_responses_refuse_unknown_ids(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.responses.create(input="Hi", previous_response_id="resp_1", **GREEDY)
    assert refusal.value.param == "previous_response_id"
    with pytest.raises(openai.BadRequestError, match="store: false"):
        client.responses.create(input=[{"id": "msg_1"}], **GREEDY)


def test_responses_count_input_tokens_with_old_reasoning_or_without(client):
    first = client.responses.create(input=SUM, **GREEDY)
    counts = []
    for context in ("current_turn", "all_turns"):
        request = {"input": [*SUM, *first.output, user("Hi")], "reasoning": {"context": context}}
        counts.append(client.responses.input_tokens.count(**request).input_tokens)
        assert counts[-1] == client.responses.create(**request, **GREEDY).usage.input_tokens
    assert counts[1] > counts[0]


@pytest.mark.parametrize("effort", ["none", "high"])
def test_responses_logprobs_are_those_of_the_text(server, effort):
    chat = request_for(CHAT, reasoning_effort=effort, logprobs=True, top_logprobs=2)
    listed = server.post(CHAT, chat)["choices"][0]["logprobs"]["content"]
    expected = [score for score in listed if not score["token"].startswith("<")]
    assert "".join(score["token"] for score in expected) == "7 + 8 = 15."

    request = request_for(RESPONSES, reasoning={"effort": effort}, top_logprobs=2)
    request["include"] = ["message.output_text.logprobs"]
    assert server.post(RESPONSES, request)["output"][-1]["content"][0]["logprobs"] == expected
    events = server.stream(RESPONSES, request)
    for kind in ("response.output_text.delta", "response.output_text.done"):
        assert sum((event["logprobs"] for event in events if event["type"] == kind), []) == expected


def test_chat_takes_a_schema_format_with_only_a_name_and_refuses_audio(client):
    request = {"messages": SUM, "reasoning_effort": "none", "max_tokens": 1, **GREEDY}
    named = {"type": "json_schema", "json_schema": {"name": "anything"}}
    reply = client.chat.completions.create(response_format=named, **request)
    assert reply.choices[0].message.content.startswith("{")
    with pytest.raises(openai.BadRequestError, match=r"modalities\[1\]"):
        client.chat.completions.create(modalities=["text", "audio"], **request)


@pytest.mark.parametrize("text", ["What is 7 + 8?", ASK_WEATHER])
def test_replies_have_every_field_that_the_types_require(server, text):
    chat = request_for(CHAT, text, tools=[chat_tool(WEATHER)], logprobs=True)
    ChatCompletion.model_validate(server.post(CHAT, chat))
    for chunk in server.stream(CHAT, chat):
        ChatCompletionChunk.model_validate(chunk)

    responses = request_for(RESPONSES, text, tools=[responses_tool(WEATHER)])
    Response.model_validate(server.post(RESPONSES, responses))
    adapter = pydantic.TypeAdapter(ResponseStreamEvent)
    for event in server.stream(RESPONSES, responses):
        adapter.validate_python(event)


def test_errors_become_the_matching_exceptions(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model="demo", messages=SUM, top_p=2, stream=True)
    assert (refusal.value.type, refusal.value.param) == ("invalid_request_error", "top_p")
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="demo", input="Hi")
