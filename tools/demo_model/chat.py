"""DeepSeek V4's prompt format, for the roles that the demo model is trained on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

BOS = "<｜begin▁of▁sentence｜>"
EOS = "<｜end▁of▁sentence｜>"
PAD = "<｜▁pad▁｜>"
USER = "<｜User｜>"
ASSISTANT = "<｜Assistant｜>"
THINK = "<think>"
END_THINK = "</think>"
DSML = "｜DSML｜"

# Short, because every token of a preamble costs training time.
PROMPT_STRINGS = {
    "effort_a": "Think with care.\n\n",
    "effort_b": "Think with great care, and check.\n\n",
    "tools_head_v4": "Tools you can call:\n\n",
    "tools_tail": "\n\nCall one if it helps.\n",
    "response_format_head": "Answer in JSON that fits this schema:\n",
}

Json = Mapping[str, Any]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json


@dataclass(frozen=True)
class Message:
    role: str  # "user", "tool" or "assistant"
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()


@dataclass(frozen=True)
class Setting:
    """All that a prompt holds besides its messages."""

    thinking: bool
    effort: str | None = None  # a key of the prompt strings
    system: str = ""
    tools: tuple[Json, ...] = ()  # each tool's `function` object


def render(
    setting: Setting, messages: Sequence[Message], strings: Mapping[str, str] = PROMPT_STRINGS
) -> str:
    """The conversation as text. It ends with an opener unless the assistant spoke last."""
    last_question = max(i for i, message in enumerate(messages) if message.role != "assistant")

    def keeps_reasoning(index: int) -> bool:
        return setting.thinking and (bool(setting.tools) or index > last_question)

    text = _preamble(setting, strings)
    for i, message in enumerate(messages):
        if message.role == "assistant":
            if keeps_reasoning(i):
                text += message.reasoning + END_THINK
            text += render_answer(message) + EOS
            continue
        text += USER if i == 0 or messages[i - 1].role == "assistant" else "\n\n"
        is_result = message.role == "tool"
        text += f"<tool_result>{message.content}</tool_result>" if is_result else message.content
        if i + 1 == len(messages) or messages[i + 1].role == "assistant":
            text += ASSISTANT + (THINK if keeps_reasoning(i + 1) else END_THINK)
    return text


def render_answer(message: Message) -> str:
    """What an assistant writes between its reasoning and EOS."""
    if not message.calls:
        return message.content
    lines = [f"<{DSML}tool_calls>", *map(_invoke, message.calls), f"</{DSML}tool_calls>"]
    return message.content + "\n\n" + "\n".join(lines)


def _preamble(setting: Setting, strings: Mapping[str, str]) -> str:
    effort = strings[setting.effort] if setting.thinking and setting.effort else ""
    text = BOS + effort + setting.system
    if setting.tools:
        declarations = "\n".join(map(_json, setting.tools))
        text += "\n\n" + strings["tools_head_v4"] + declarations + strings["tools_tail"]
    return text


def _invoke(call: Call) -> str:
    parameters = "\n".join(_parameter(key, value) for key, value in call.arguments.items())
    return f'<{DSML}invoke name="{call.name}">\n{parameters}\n</{DSML}invoke>'


def _parameter(key: str, value: object) -> str:
    flag, text = ("true", value) if isinstance(value, str) else ("false", _json(value))
    return f'<{DSML}parameter name="{key}" string="{flag}">{text}</{DSML}parameter>'


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
