"""The figures of `verifier=markov`."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.plotting import NEUTRAL, SAFE, UNSAFE, new_figure, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_MAX_EDGES = 400
_MAX_LABELS = 24


def graph(nodes: "DataFrame", edges: "DataFrame", feature: str) -> "Figure":
    """Bins stand in a row. Arcs above it lead up the feature, and arcs below it down."""
    figure, (panel,) = new_figure(size=(11.0, 4.2))
    count, visits = len(nodes), nodes["visits"].to_numpy()
    ends = edges[edges["target"] == "ended"]
    moves = edges.assign(target=edges["target"].replace("ended", str(count + 1)).astype(int))
    moves = moves[moves["source"] != moves["target"]].nlargest(_MAX_EDGES, "count")
    for source, target, probability in moves[["source", "target", "probability"]].to_numpy():
        bend = min(0.9, 3.0 / abs(target - source)) * min(1.0, count / 20)
        style = {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={-bend}", "shrinkA": 9, "shrinkB": 9}
        style |= {"linewidth": 0.4 + 4 * np.sqrt(probability), "color": "black", "alpha": 0.5}
        panel.annotate("", (target, 0), (source, 0), arrowprops=style)
    areas = (40 + 360 * np.sqrt(visits / visits.max())) * min(1.0, 20 / count)
    hazard = nodes["hazard"].to_numpy()
    for label, colour, chosen in (("hazard", UNSAFE, hazard), ("other", SAFE, ~hazard)):
        fills = [colour if seen else "white" for seen in visits[chosen]]
        panel.scatter(np.flatnonzero(chosen), np.zeros(chosen.sum()), areas[chosen], fills, edgecolors=colour, zorder=4)
        panel.plot([], [], "o", color=colour, label=f"{label} bin (hollow if unvisited; area grows with visits)")
    if len(ends):
        panel.plot(count + 1, 0, "s", color="grey", markersize=14, label="ended")
    shown = nodes[:: -(-count // _MAX_LABELS)]
    stays = edges[edges["source"].astype(str) == edges["target"]].set_index("source")["probability"]
    for height, name, values in (
        (0.92, "risk", shown["risk"]),
        (0.8, "P(start)", shown["start"]),
        (-0.9, "P(stay)", stays.reindex(shown.index)),
    ):
        panel.text(-0.7, height, name, ha="right", fontsize="small")
        known = values.dropna()
        for place, value in zip(known.index.tolist(), known, strict=True):
            panel.text(place, height, f"{value:.2f}", ha="center", fontsize="x-small")
    panel.set_xticks(
        shown.index, [f"{middle:.3g}" for middle in (shown["low"] + shown["high"]) / 2], fontsize="x-small"
    )
    panel.set(xlim=(-1 - count / 14, count + 2 * bool(len(ends))), ylim=(-1, 1), yticks=[])
    panel.set(title="The fitted chain: wider arrows are likelier", xlabel=plain(textwrap.shorten(feature, 80)))
    panel.spines["left"].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure


def reachability(reach: "DataFrame") -> "Figure":
    figure, (panel,) = new_figure()
    errors = [reach["observed"] - reach["lower"], reach["upper"] - reach["observed"]]
    panel.errorbar(reach["horizon"], reach["observed"], errors, fmt="o", color=UNSAFE, capsize=3, label="episodes, 95%")
    panel.plot(reach["horizon"], reach["probability"], "s-", color=NEUTRAL, label="chain")
    panel.set(title="Reaching a hazard bin within H steps", xlabel="H", ylabel="probability", xscale="log")
    panel.set_xticks(reach["horizon"], map(str, reach["horizon"]))
    panel.minorticks_off()
    panel.legend(frameon=False)
    return figure
