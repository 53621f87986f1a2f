"""Anthropic's Messages, through its own package."""

from typing import Literal

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from serving import MESSAGES, NO_THINKING, WEATHER, Server, messages_tool, request_for, user

pytest_plugins = ["serving"]

GREEDY = {"model": "claude-any", "max_tokens": 200, "extra_body": {"temperature": 0}}
THINKING = {"type": "enabled", "budget_tokens": 1024}
SUM = [user("What is 7 + 8?")]


class Verdict(pydantic.BaseModel):
    mood: Literal["good", "bad"]
    sure: bool


@pytest.fixture(scope="module")
def client(server):
    return server.anthropic()


def test_models(client):
    (model,) = client.models.list()
    assert client.messages.create(messages=SUM, **GREEDY).model == model.id


def test_thinking_is_off_unless_asked_for(client):
    reply = client.messages.create(messages=SUM, **GREEDY)
    assert [block.text for block in reply.content] == ["7 + 8 = 15."]
    assert (reply.stop_reason, reply.stop_sequence) == ("end_turn", None)


def test_thinking_streams_before_the_text(client):
    with client.messages.stream(messages=SUM, thinking=THINKING, **GREEDY) as stream:
        assert "".join(stream.text_stream) == "7 + 8 = 15."
        thinking, _ = stream.get_final_message().content
    assert thinking.thinking == "7 plus 8 makes 15."
    assert thinking.signature


@pytest.mark.parametrize("stream", [False, True])
def test_tool_loop(client, stream):
    def ask():
        request = {"messages": messages, "tools": [messages_tool(WEATHER)], "thinking": THINKING}
        if not stream:
            return client.messages.create(**request, **GREEDY)
        with client.messages.stream(**request, **GREEDY) as events:
            return events.get_final_message()

    messages = [user("What is the weather in Paris?")]
    first = ask()
    call = first.content[-1]
    assert (first.stop_reason, call.name, call.input) == (
        "tool_use",
        "get_weather",
        {"city": "Paris"},
    )
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "21 C, sunny"}
    messages += [{"role": "assistant", "content": first.content}, user([result])]
    assert ask().content[-1].text == "It is 21 degrees and sunny in Paris."


def test_tool_choice(client):
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    tools = [messages_tool(WEATHER), {"name": "ring", "input_schema": schema}]

    def names(choice):
        messages = [user("What is the weather in Paris?")]
        reply = client.messages.create(messages=messages, tools=tools, tool_choice=choice, **GREEDY)
        return {block.name for block in reply.content if block.type == "tool_use"}

    assert names({"type": "none"}) == set()
    assert names({"type": "any"}) == {"get_weather"}
    assert names({"type": "tool", "name": "ring"}) == {"ring"}


def test_structured_output(client):
    reply = client.messages.parse(messages=SUM, output_format=Verdict, **GREEDY)
    assert isinstance(reply.parsed_output, Verdict)


def test_stop_sequence_and_prefill(client):
    stopped = client.messages.create(messages=SUM, stop_sequences=["never", " ="], **GREEDY)
    assert stopped.content[0].text == "7 + 8"
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", " =")
    started = [*SUM, {"role": "assistant", "content": "7 + 8 ="}]
    assert client.messages.create(messages=started, **GREEDY).content[0].text == " 15."


def test_a_full_context_is_told_from_max_tokens():
    with Server("--max-model-len", 32) as small:
        room = 32 - len(small.tokenize(messages=SUM, **NO_THINKING))
        for limit, reason in [(room, "max_tokens"), (room + 1, "model_context_window_exceeded")]:
            request = request_for(MESSAGES, limit=limit, ignore_eos=True, **NO_THINKING)
            assert small.post(MESSAGES, request)["stop_reason"] == reason
            assert small.stream(MESSAGES, request)[-2]["delta"]["stop_reason"] == reason


def test_blocks_that_hold_only_text_are_read(server):
    def scores(content):
        request = request_for(MESSAGES, content, limit=8, temperature=2, seed=1, ignore_eos=True)
        reply = server.post(MESSAGES, request)
        return reply["usage"]["input_tokens"], reply["content"][0]["thinking"]

    body = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
    plain = {"type": "text", "media_type": "text/plain", "data": "One.\n\nTwo."}
    for block in (
        {"type": "document", "context": "Old", "source": plain},
        {"type": "document", "context": "Old", "source": {"type": "content", "content": body}},
        {"type": "search_result", "source": "Old", "content": body},
    ):
        assert scores([block | {"title": "Notes"}]) == scores("Notes\n\nOld\n\nOne.\n\nTwo.")


def test_a_silent_failure_of_a_tool_is_not_a_success(server):
    def tokens(**result):
        call = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "1"} | result
        messages = [user("Hi"), {"role": "assistant", "content": [call]}, user([result])]
        return server.post(MESSAGES + "/count_tokens", {"messages": messages})["input_tokens"]

    assert tokens(is_error=True) == tokens(content="Error") > tokens()


def test_count_tokens_is_the_input_cached_or_not(client, server):
    request = {"messages": SUM, "system": "Count these words. " * 40}
    count = client.messages.count_tokens(model="any", **request).input_tokens
    system = {"role": "system", "content": request["system"]}
    assert count == len(server.tokenize(messages=[system, *SUM], **NO_THINKING))

    warming = client.messages.create(**request, **GREEDY | {"max_tokens": 0})
    assert (warming.content, warming.usage.input_tokens) == ([], count)
    with client.messages.stream(**request, **GREEDY) as stream:
        usage = stream.get_final_message().usage
    assert usage.cache_read_input_tokens > 0
    assert usage.input_tokens + usage.cache_read_input_tokens == count


@pytest.mark.parametrize("text", ["What is 7 + 8?", "What is the weather in Paris?"])
def test_replies_have_every_field_that_the_types_require(server, text):
    request = request_for(MESSAGES, text, tools=[messages_tool(WEATHER)])
    Message.model_validate(server.post(MESSAGES, request))
    adapter = pydantic.TypeAdapter(RawMessageStreamEvent)
    for event in server.stream(MESSAGES, request):
        if event["type"] != "ping":
            adapter.validate_python(event)


def test_errors_have_anthropic_shape(client):
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\]\.role") as refusal:
        client.messages.create(messages=[{"role": "robot", "content": "Hi"}], **GREEDY)
    assert refusal.value.body["type"] == "error"
    assert refusal.value.body["error"]["type"] == "invalid_request_error"
