#!/usr/bin/env python3
"""Draws the JSON of `weft bench --beams 1,...`, from standard input, as SVG on standard output."""

import json
import sys

from matplotlib import pyplot


def main() -> None:
    rows = [row for row in json.load(sys.stdin) if "kv_tokens" in row]
    widths = [int(row["test"].split("b")[-1]) for row in rows]
    curves = {
        "decode time": [rows[0]["tokens_per_second"] / row["tokens_per_second"] for row in rows],
        "cache memory": [row["kv_tokens"] / rows[0]["kv_tokens"] for row in rows],
    }
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weft"})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    axes.loglog(widths, widths, ":", color="gray", label="in proportion", base=2)
    for label, ratios in curves.items():
        axes.plot(widths, ratios, "o-", label=label)
    labels = [str(width) for width in widths]
    axes.set_xticks(widths, labels)
    axes.set_yticks(widths, labels)
    axes.set(xlabel="beam width", ylabel="times that of width 1")
    axes.grid(alpha=0.25)
    axes.legend()
    figure.savefig(sys.stdout, format="svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
