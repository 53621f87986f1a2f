"""Reads a reply of any protocol, whole or streamed, into one shape."""

import json
from dataclasses import dataclass, field

from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    cut_off: bool = False
    tokens: int = 0


def whole(server, route, request):
    return _WHOLE[route](server.post(route, request))


def streamed(server, route, request):
    return from_events(route, server.stream(route, request))


def from_events(route, events):
    """Text comes from the deltas alone."""
    return _STREAMED[route](events)


def _whole_choice(body):
    (choice,) = body["choices"]
    message = choice.get("message") or {"content": choice["text"]}
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return Reply(
        message.get("reasoning_content", ""),
        message["content"] or "",
        [(function["name"], json.loads(function["arguments"])) for function in functions],
        choice["finish_reason"] == "length",
        body["usage"]["completion_tokens"],
    )


def _streamed_choice(chunks):
    reply, calls = Reply(), {}
    for chunk in chunks:
        (choice,) = chunk["choices"]
        assert (choice["finish_reason"] is not None) == (chunk is chunks[-1])
        delta = choice["delta"] if "delta" in choice else {"content": choice["text"]}
        reply.reasoning += delta.get("reasoning_content") or ""
        reply.content += delta.get("content") or ""
        for call in delta.get("tool_calls", []):
            function = calls.setdefault(call["index"], {"name": "", "arguments": ""})
            for key, part in call["function"].items():
                function[key] += part
    reply.calls = [(call["name"], json.loads(call["arguments"])) for call in calls.values()]
    reply.cut_off = chunks[-1]["choices"][0]["finish_reason"] == "length"
    reply.tokens = chunks[-1]["usage"]["completion_tokens"]
    return reply


def _whole_response(body):
    def text(kind):
        items = (item for item in body["output"] if item["type"] == kind)
        return "".join(part["text"] for item in items for part in item["content"])

    calls = (item for item in body["output"] if item["type"] == "function_call")
    return Reply(
        text("reasoning"),
        text("message"),
        [(call["name"], json.loads(call["arguments"])) for call in calls],
        body["status"] == "incomplete",
        body["usage"]["output_tokens"],
    )


def _streamed_response(events):
    def deltas(kind):
        return [event for event in events if event["type"] == f"response.{kind}.delta"]

    def arguments(item):
        parts = deltas("function_call_arguments")
        return json.loads("".join(part["delta"] for part in parts if part["item_id"] == item["id"]))

    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    added, done = (
        [event["item"] for event in events if event["type"] == f"response.output_item.{moment}"]
        for moment in ("added", "done")
    )
    final = events[-1]["response"]
    assert done == final["output"]
    reply = Reply(
        "".join(event["delta"] for event in deltas("reasoning_text")),
        "".join(event["delta"] for event in deltas("output_text")),
        [(item["name"], arguments(item)) for item in added if item["type"] == "function_call"],
        events[-1]["type"] == "response.incomplete",
        final["usage"]["output_tokens"],
    )
    assert reply == _whole_response(final)
    return reply


def _whole_message(body):
    blocks = body["content"]
    return Reply(
        "".join(block.get("thinking", "") for block in blocks),
        "".join(block.get("text", "") for block in blocks),
        [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        body["stop_reason"] in ("max_tokens", "model_context_window_exceeded"),
        body["usage"]["output_tokens"],
    )


def _streamed_message(events):
    start, *middle, end, stop = events
    assert (start["type"], stop["type"]) == ("message_start", "message_stop")
    blocks, is_open = [], False
    for event in middle:
        if event["type"] == "ping":
            continue
        assert is_open == (event["type"] != "content_block_start")
        is_open = event["type"] != "content_block_stop"
        if "content_block" in event:
            blocks.append(dict(event["content_block"]))
        assert event["index"] == len(blocks) - 1
        for key, part in event.get("delta", {}).items():
            if key != "type":
                blocks[-1][key] = blocks[-1].get(key, "") + part
    assert not is_open
    for block in blocks:
        if "partial_json" in block:
            block["input"] = json.loads(block["partial_json"])
    return _whole_message({"content": blocks, "usage": end["usage"], **end["delta"]})


_WHOLE = {
    COMPLETIONS: _whole_choice,
    CHAT: _whole_choice,
    RESPONSES: _whole_response,
    MESSAGES: _whole_message,
}
_STREAMED = {
    COMPLETIONS: _streamed_choice,
    CHAT: _streamed_choice,
    RESPONSES: _streamed_response,
    MESSAGES: _streamed_message,
}
