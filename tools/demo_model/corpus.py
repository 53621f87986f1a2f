"""Seeded conversations for training, and cases for scoring that training never sees."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

from . import lexicon, skills
from .chat import END_THINK, Json, Message, Setting, render, render_answer
from .skills import CALCULATOR_TOOL, WEATHER_TOOL, Exchange, Skill

LONGEST_REPLY = 100  # tokens; every right reply fits

_SYSTEM_PROMPTS = (
    "You are a helpful assistant.",
    "You are a helpful assistant. Be brief.",
    "You are a friendly AI. Answer the user's questions.",
    "Be concise.",
    "Answer in English.",
    "Use the tools when you need them.",
)

# Tool: its parameter, descriptions of the tool, descriptions of the parameter.
_TOOLS = {
    WEATHER_TOOL: (
        "city",
        ("Get the weather in a city.", "Get the current weather for a city", "Weather lookup"),
        ("The city name", "Name of the city, such as Paris."),
    ),
    CALCULATOR_TOOL: (
        "expression",
        ("Evaluate an arithmetic expression.", "Calculate a math expression", "Do arithmetic"),
        ("The expression", "An expression, such as 2 + 3."),
    ),
}

# Weights follow how slowly a skill is learned, not how often it is asked for.
_COMMON_SKILLS: dict[Skill, float] = {
    skills.greet: 4,
    skills.thank: 1,
    skills.identity: 4,
    skills.repeat: 14,
    skills.spell: 13,
    skills.count: 14,
    skills.story: 2.5,
    skills.unknown: 8,
}


def is_held_out(request: str) -> bool:
    """One request in eight. Case, spaces and punctuation do not make a request new."""
    essence = re.sub(r"[\s.,:!?'\"]", "", request.lower())
    return hashlib.sha256(essence.encode()).digest()[0] % 8 == 0


def _draw(rng: Random, skill: Skill, held_out: bool = False) -> Exchange:
    while True:
        exchange = skill(rng)
        if is_held_out(exchange.request) == held_out:
            return exchange


def _declare(rng: Random, name: str) -> Json:
    parameter, descriptions, details = _TOOLS[name]
    field = [("type", "string")]
    if rng.random() < 0.4:
        field.append(("description", rng.choice(details)))
    if rng.random() < 0.15:
        field = [("title", parameter.capitalize()), *reversed(field)]
    schema: list[tuple[str, Any]] = [("type", "object"), ("properties", {parameter: dict(field)})]
    if rng.random() < 0.7:
        schema.append(("required", [parameter]))
    if rng.random() < 0.2:
        schema.append(("additionalProperties", False))
    if rng.random() < 0.2:
        rng.shuffle(schema)
    description = rng.choice((*descriptions, "", lexicon.jumble(rng, 2, 8)))
    return {"name": name, "description": description, "parameters": dict(schema)}


def draw_setting(rng: Random, thinking: bool, tools: Sequence[str] = ()) -> Setting:
    system = ""
    if rng.random() < 0.25:
        system = rng.choice((*_SYSTEM_PROMPTS, *[lexicon.jumble(rng, 3, 16) + "."] * 2))
    declarations = tuple(_declare(rng, name) for name in rng.sample(tools, len(tools)))
    effort = rng.choice((None, None, "effort_a", "effort_a", "effort_b"))
    return Setting(thinking, effort, system, declarations)


def draw_tools(rng: Random) -> tuple[str, ...]:
    return rng.choice(((WEATHER_TOOL,), (CALCULATOR_TOOL,), (WEATHER_TOOL, CALCULATOR_TOOL)))


def _draw_skill(rng: Random, setting: Setting) -> Skill:
    """The right reply to a sum or to a question about the weather depends on the tools."""
    tools = [tool["name"] for tool in setting.tools]
    weights = dict(_COMMON_SKILLS)
    if CALCULATOR_TOOL in tools:
        weights[skills.calculate] = 140
    else:
        weights |= {skills.add: 24, skills.hard_sum: 13}
    if WEATHER_TOOL in tools:
        weights[skills.weather] = 110
    else:
        weights[skills.weather_without_tool] = 15 if tools else 7
    return rng.choices(list(weights), list(weights.values()))[0]


def _exchanges(rng: Random, setting: Setting, turns: int) -> list[Exchange]:
    exchanges = [_draw(rng, _draw_skill(rng, setting)) for _ in range(turns)]
    name, chance = skills.draw_name(rng), rng.random()
    if turns > 1 and chance < 0.4:
        told, asked = sorted(rng.sample(range(turns), 2))
        exchanges[told] = _draw(rng, partial(skills.introduce, name=name))
        exchanges[asked] = skills.recall(rng, name)
    elif chance > 0.96:
        exchanges[rng.randrange(turns)] = skills.recall(rng, None)
    elif chance > 0.93:
        exchanges[-1] = _draw(rng, partial(skills.introduce, name=name))
    elif chance > 0.9:
        exchanges[-1] = _draw(rng, partial(skills.introduce_and_recall, name=name))
    return exchanges


def _flatten(rng: Random, setting: Setting, exchanges: Sequence[Exchange]) -> list[Message]:
    messages = [message for exchange in exchanges for message in exchange.messages]
    if setting.tools and rng.random() < 0.3:  # a client that does not send reasoning back
        messages[:-1] = [replace(message, reasoning="") for message in messages[:-1]]
    return messages


def conversation(rng: Random, setting: Setting, turns: int) -> str:
    """Training text. None of its requests is held out, but for the bare question of a name."""
    return render(setting, _flatten(rng, setting, _exchanges(rng, setting, turns)))


@dataclass(frozen=True)
class Case:
    skill: str
    thinking: bool
    prompt: str
    answers: tuple[str, ...]
    example: str  # a right completion, reasoning included

    def accepts(self, completion: str) -> bool:
        """The answer must match exactly, after some reasoning if thinking is on."""
        if not self.thinking:
            return completion in self.answers
        reasoning, _, answer = completion.partition(END_THINK)
        return bool(reasoning) and answer in self.answers


_SCORED: dict[str, Skill] = {
    "greet": skills.greet,
    "identity": skills.identity,
    "add": skills.add,
    "repeat": skills.repeat,
    "spell": skills.spell,
    "count": skills.count,
    "story": skills.story,
    "unknown": skills.unknown,
    "weather call": skills.weather,
    "weather result": skills.weather,
    "calculator call": skills.calculate,
    "calculator result": skills.calculate,
}
SKILL_NAMES = (*_SCORED, "recall")


def _held_out_case(rng: Random, skill: str, thinking: bool) -> Case:
    needed = {"weather": WEATHER_TOOL, "calculator": CALCULATOR_TOOL}.get(skill.split()[0])
    tools = rng.choice(((needed,), tuple(_TOOLS))) if needed else ()
    setting = draw_setting(rng, thinking, tools)
    others = [_draw(rng, _draw_skill(rng, setting)) for _ in range(rng.choice((0, 0, 1)))]
    if skill == "recall":
        name = skills.draw_name(rng)
        told = partial(skills.introduce, name=name)
        exchanges = [_draw(rng, told, held_out=True), *others, skills.recall(rng, name)]
    else:
        exchanges = [*others, _draw(rng, _SCORED[skill], held_out=True)]
    if skill.endswith("call"):
        exchanges[-1] = Exchange(exchanges[-1].messages[:2])
    *history, reply = _flatten(rng, setting, exchanges)
    answers = exchanges[-1].alternatives or (render_answer(reply),)
    example = (reply.reasoning + END_THINK if thinking else "") + render_answer(reply)
    return Case(skill, thinking, render(setting, history), answers, example)


def held_out_cases(count: int, seed: int = 0) -> list[Case]:
    """`count` different prompts for each skill, with thinking off and again with it on."""
    cases: list[Case] = []
    for skill in SKILL_NAMES:
        for thinking in (False, True):
            rng = Random(f"held out {seed} {skill} {thinking}")
            by_prompt: dict[str, Case] = {}
            while len(by_prompt) < count:
                case = _held_out_case(rng, skill, thinking)
                by_prompt[case.prompt] = case
            cases += by_prompt.values()
    return cases
