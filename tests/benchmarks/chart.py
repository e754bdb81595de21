"""Draws the ratios that compare.py measured."""

import matplotlib.pyplot as plt
import numpy as np


def draw(rows, path):
    works, sets = (
        list(dict.fromkeys(getattr(row, key) for row in rows)) for key in ("work", "set")
    )
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ringloom"})
    figure, axes = plt.subplots(figsize=(8, 0.55 * len(works) + 1), layout="constrained")
    height = 0.8 / len(sets)
    for number, name in enumerate(sets):
        chosen = [row for row in rows if row.set == name]
        places = [works.index(row.work) + (number + 0.5) * height - 0.4 for row in chosen]
        ratios = np.array([row.ratio for row in chosen])
        ends = np.array([[min(row.ratios), max(row.ratios)] for row in chosen]).T
        spread = {"xerr": np.abs(ends - ratios), "error_kw": {"linewidth": 0.7}}
        axes.bar_label(
            axes.barh(places, ratios, height, label=name, **spread), fmt="%.1f", padding=3, size=8
        )
    axes.axvline(1, color="black", linewidth=0.7, linestyle=":")
    axes.set_yticks(range(len(works)), works)
    axes.invert_yaxis()
    axes.set_xlabel("Times as fast as the faster of SEAL and OpenFHE, with the range of the rounds")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
