"""Draw throughput against message size from the JSON that sweep.py writes."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

PREFIX = "size, "
OUR_STYLE = {"color": "#d1342f", "linewidth": 2.6, "zorder": 3}
PEER_COLORS = ["#222222", "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#999999", "#6a4c93"]
PANELS = {"msg/s": "Messages per second", "GB/s": "Gigabytes per second"}


def draw(rows: list[dict[str, Any]], machine: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    ours, *peers = dict.fromkeys(
        name for row in rows for name, cell in row["cells"].items() if cell["medians"]
    )
    styles = {
        peer: {"color": color, "linewidth": 1.2} for peer, color in zip(peers, PEER_COLORS, strict=False)
    }
    ticks = range(0, len(rows), math.ceil(len(rows) / 7))
    for axes, (unit, title) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        for name, style in {ours: OUR_STYLE, **styles}.items():
            medians = [row["cells"].get(name, {}).get("medians", {}) for row in rows]
            axes.plot([median.get(unit, math.nan) for median in medians], label=name, **style)
        if unit == "msg/s":
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(EngFormatter())
        else:
            axes.set_ylim(bottom=0)
        axes.set_title(title, loc="left", fontweight="bold")
        axes.set_xticks(ticks, [rows[tick]["name"].removeprefix(PREFIX) for tick in ticks], fontsize=8)
        axes.set_xlabel("size of the array in each message")
        axes.tick_params(which="minor", left=False)
        axes.grid(color="#e8e8e8")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    caption = "One producer, one consumer. {cpu}, {cores} cores, Python {python}.".format(**machine)
    figure.supxlabel(caption, fontsize=8, color="#666666")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument(
        "output", type=Path, nargs="?", default=Path(__file__).parents[1] / "docs/throughput.svg"
    )
    options = parser.parse_args()
    sweep = json.loads(options.json.read_text())
    rows = [row for row in sweep["rows"] if row["name"].startswith(PREFIX)]
    if not rows:
        parser.error("the sweep has no size cases")
    options.output.parent.mkdir(exist_ok=True)
    matplotlib.rcParams["svg.hashsalt"] = "fixed"  # with no date either, the same figures give the same file
    draw(rows, sweep["machine"]).savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
