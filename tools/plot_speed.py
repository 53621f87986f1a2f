"""Draws the plot of docs/performance.md from two reports of `lockstep bench --json`.

python3 tools/plot_speed.py BY_DEPTH.json BY_CONCURRENCY.json docs/speed.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def short(number: int) -> str:
    if number >= 1000 * 1000:
        return f"{number / 2**20:.0f}M"
    return f"{number // 1024}K" if number >= 1024 else str(number)


def draw(axes: Axes, report: Path, key: str, label: str) -> None:
    rows = [row for row in json.loads(report.read_text())["results"] if row["test"] == "decode"]
    speeds = [row["tokens_per_second"] for row in rows]
    bars = axes.bar([short(row[key]) for row in rows], speeds, width=0.6)
    axes.bar_label(bars, fmt="%.0f")
    axes.set(xlabel=label, ylabel="Decoded tokens a second")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("by_depth", "by_concurrency", "picture"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    draw(
        figure.add_subplot(1, 2, 1), arguments.by_depth, "depth", "Depth of one request, in tokens"
    )
    draw(figure.add_subplot(1, 2, 2), arguments.by_concurrency, "concurrency", "Requests at once")
    figure.savefig(arguments.picture)


if __name__ == "__main__":
    main()
