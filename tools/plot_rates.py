#!/usr/bin/env python3
"""Draws rates from standard input as SVG on standard output, with a panel for each kind of work.

usage: tools/plot_rates.py X_LABEL <LINES     where a line is: work,series,x,tokens a second

A point that is given several times is drawn at its median, with its range shaded.
"""

import csv
import statistics
import sys

from matplotlib import pyplot, ticker


def main() -> None:
    panels: dict[str, dict[str, dict[int, list[float]]]] = {}
    for work, series, x, rate in csv.reader(sys.stdin):
        points = panels.setdefault(work, {}).setdefault(series, {})
        points.setdefault(int(x), []).append(float(rate))
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weft"})
    figure = pyplot.figure(figsize=(8.4, 3.2), layout="constrained")
    for place, (work, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place, title=work, xlabel=sys.argv[1])
        for series, points in curves.items():
            xs, rates = zip(*sorted(points.items()), strict=True)
            axes.plot(xs, list(map(statistics.median, rates)), ".-", label=series)
            axes.fill_between(xs, list(map(min, rates)), list(map(max, rates)), alpha=0.2)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
        axes.grid(alpha=0.25)
        axes.legend()
    figure.axes[0].set_ylabel("tokens a second")
    figure.savefig(sys.stdout, format="svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
