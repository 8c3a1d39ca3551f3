"""Draws the speed-ups that run.py printed: `python benchmarks/run.py | python benchmarks/chart.py docs/speed.svg`."""

import argparse
import re
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

ROW = re.compile(r"^(\w+)/(\S+) +(?:FAILED|[\d.]+ +[\d.]+ +([\d.]+))", re.MULTILINE)

# The background is transparent, and these stand out from both white and black.
INK, FASTER, SLOWER = "#777d85", "#3987d6", "#d9642b"
STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxsimp",  # for the same ids every time
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"], INK),
}
ROW_INCHES = 0.17


def read_speedups(printed: str) -> dict[str, dict[str, float]]:
    families: dict[str, dict[str, float]] = defaultdict(dict)
    for family, name, speedup in ROW.findall(printed):
        if not speedup:
            sys.exit(f"{name} failed, and a chart without it would mislead")
        families[family][name] = float(speedup)
    return families or sys.exit("the input holds no rows of run.py")


def spell(speedup: float) -> str:
    return f"{speedup:.{0 if speedup >= 10 else 1 if speedup >= 2 else 2}f}x"


def draw(families: dict[str, dict[str, float]]) -> Figure:
    every = [speedup for speedups in families.values() for speedup in speedups.values()]
    figure = Figure((7.5, 0.8 + ROW_INCHES * (len(every) + len(families))), layout="constrained")
    axes = figure.subplots()
    labels, headings = [], []
    for family, speedups in families.items():
        headings.append(len(labels))
        labels.append(f"{family.upper()}: {spell(statistics.geometric_mean(speedups.values()))}")
        for name, speedup in sorted(speedups.items(), key=lambda item: -item[1]):
            axes.barh(len(labels), speedup - 1, 0.7, left=1, color=FASTER if speedup >= 1 else SLOWER)
            axes.text(max(speedup, 1) * 1.04, len(labels), spell(speedup), va="center_baseline")
            labels.append(name)
    axes.set_yticks(range(len(labels)), labels)
    for row in headings:
        axes.get_yticklabels()[row].set_weight("bold")
    axes.axvline(1, color=INK, linewidth=1.2)
    axes.set(xscale="log", xlim=(min(*every, 1) * 0.93, max(every) * 1.5), ylim=(len(labels), -0.5), axisbelow=True)
    axes.set_title(f"Speed-up over jax.jit: {spell(statistics.geometric_mean(every))} in geometric mean", weight="bold")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", alpha=0.2)
    axes.spines[:].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    output = parser.parse_args().output
    with matplotlib.rc_context(STYLE):
        draw(read_speedups(sys.stdin.read())).savefig(
            output, transparent=True, metadata={"Date": None, "Creator": None}
        )


if __name__ == "__main__":
    main()
