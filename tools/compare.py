"""Times Lockstep and other engines on one workload, in turns, and prints medians and ratios.

    python3 tools/compare.py MODEL --peer NAME 'COMMAND' [--peer ...] [-- FLAGS FOR lockstep bench]

A peer's command must do the same work as the flags ask of Lockstep, once, and print it as
`llama-bench -o json` does, or in JSON lines as `llama-sweep-bench` and `llama-batched-bench` do.
With --start, each command is timed as a whole, and Lockstep's generates one token.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOCKSTEP = "Lockstep"
MEMORY = "peak resident GiB"
SECONDS = "seconds in all"

Figures = dict[str, float]


@dataclass
class Engine:
    name: str
    command: list[str]
    runs: list[Figures] = field(default_factory=list)

    def values(self, figure: str) -> list[float]:
        return [run[figure] for run in self.runs if figure in run]


@dataclass
class Outcome:
    output: str
    errors: str
    costs: Figures


def execute(command: list[str]) -> Outcome:
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        start = time.monotonic()
        try:
            process = subprocess.Popen(command, stdout=output, stderr=errors)
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}. Check the path.")
        _, status, usage = os.wait4(process.pid, 0)
        costs = {SECONDS: time.monotonic() - start, MEMORY: usage.ru_maxrss / 2**20}
        output.seek(0)
        errors.seek(0)
        outcome = Outcome(output.read(), errors.read(), costs)
    if status != 0:
        sys.exit(f"{shlex.join(command)} failed:\n{outcome.errors}")
    return outcome


def lockstep_speeds(outcome: Outcome) -> Figures:
    rows = json.loads(outcome.output)["results"]
    if len({row["test"] for row in rows}) < len(rows):
        sys.exit("Compare one depth and one concurrency at a time.")
    figures = {f"{row['test']} tok/s": row["tokens_per_second"] for row in rows}
    for row in rows:
        figures[f"{row['test']}: read limit GB/s"] = row["read_bandwidth"] / 1e9
        figures[f"{row['test']}: % of read limit"] = 100 * row["bandwidth_share"]
        figures[f"{row['test']}: % of int8 limit"] = 100 * row["int8_share"]
    return figures


def peer_speeds(outcome: Outcome) -> Figures:
    """Of a sweep, the last and deepest row counts."""
    if outcome.output.lstrip().startswith("["):
        rows = json.loads(outcome.output)
        speeds = {f"{'decode' if row['n_gen'] else 'prefill'} tok/s": row["avg_ts"] for row in rows}
        if len(speeds) < len(rows):
            sys.exit("A peer ran several settings. Give each a --peer of its own.")
        return speeds
    text = outcome.output + outcome.errors
    lines = [line for line in text.splitlines() if line.startswith("{") and "speed_pp" in line]
    if not lines:
        sys.exit(f"A peer printed no speeds. Ask it for JSON. It printed:\n{text}")
    row = json.loads(lines[-1])
    return {"prefill tok/s": row["speed_pp"], "decode tok/s": row["speed_tg"]}


def report(ours: Engine, peers: list[Engine]) -> str:
    """A ratio is Lockstep's figure over the peer's, within each round."""
    lines = []
    for figure in ours.runs[0]:
        lines.append(figure)
        for engine in (ours, *peers):
            if not (values := engine.values(figure)):
                continue
            line = f"  {engine.name:<16}{statistics.median(values):>9.2f}"
            line += f"  ({min(values):.2f} to {max(values):.2f})"
            if engine is not ours:
                ratios = [a / b for a, b in zip(ours.values(figure), values, strict=True)]
                line += f"  ratio {statistics.median(ratios):.2f}"
            lines.append(line)
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--peer", nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"))
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--start", action="store_true", help="time the way to the first token")
    parser.add_argument("--lockstep", default=str(ROOT / "build" / "lockstep"), metavar="PROGRAM")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:end])

    task = (
        "generate --raw --prompt a --max-tokens 1" if arguments.start else "bench --json --runs 1"
    )
    flags = [arguments.model, "--num-speculative-tokens", "0", *words[end + 1 :]]
    ours = Engine(LOCKSTEP, [arguments.lockstep, *task.split(), *flags])
    peers = [Engine(name, shlex.split(command)) for name, command in arguments.peer]
    for _ in range(arguments.rounds):
        for engine in (ours, *peers):
            outcome = execute(engine.command)
            speeds = lockstep_speeds if engine is ours else peer_speeds
            figures = {} if arguments.start else speeds(outcome) | {MEMORY: outcome.costs[MEMORY]}
            engine.runs.append(figures or outcome.costs)
    print(report(ours, peers))


if __name__ == "__main__":
    main()
