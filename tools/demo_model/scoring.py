"""Scores held-out cases through the engine, greedily and at its default precision."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .corpus import LONGEST_REPLY, SKILL_NAMES, Case

_PROMPTS_PER_RUN = 100  # keeps the command line well within the system's limit


@dataclass(frozen=True)
class Outcome:
    case: Case
    completion: str
    finished: bool  # by EOS, not by the token limit

    @property
    def right(self) -> bool:
        return self.finished and self.case.accepts(self.completion)


def run_cases(engine: Path, model: Path, cases: Sequence[Case]) -> list[Outcome]:
    outcomes = []
    for start in range(0, len(cases), _PROMPTS_PER_RUN):
        chunk = cases[start : start + _PROMPTS_PER_RUN]
        command = [str(engine), "generate", str(model), "--raw", "--json"]
        command += ["--threads", "1"]  # the products are too small to share
        command += ["--temperature", "0", "--max-tokens", str(LONGEST_REPLY)]
        for case in chunk:
            command += ["--prompt", case.prompt]
        process = subprocess.run(command, capture_output=True, check=False)
        if process.returncode != 0:
            raise RuntimeError(f"{engine} failed: {process.stderr.decode(errors='replace')}")
        replies = map(json.loads, process.stdout.splitlines())
        for case, reply in zip(chunk, replies, strict=True):
            outcomes.append(Outcome(case, reply["text"], reply["finish_reason"] == "stop"))
    return outcomes


def accuracy(outcomes: Sequence[Outcome], skill: str, thinking: bool) -> float:
    marks = [o.right for o in outcomes if (o.case.skill, o.case.thinking) == (skill, thinking)]
    return sum(marks) / len(marks)


def score_table(outcomes: Sequence[Outcome]) -> str:
    lines = ["| Skill | Thinking off | Thinking on |", "|---|---|---|"]
    for skill in SKILL_NAMES:
        off, on = (accuracy(outcomes, skill, thinking) for thinking in (False, True))
        lines.append(f"| {skill} | {off:.1%} | {on:.1%} |")
    return "\n".join(lines)
