"""Bounds on the same random networks and boxes of radius 0.05. CPU times on one thread, the best of several runs.

auto_LiRPA works in float32 without gradients, and is timed inside its own process. Widths are those of the output
intervals, saferl's over auto_LiRPA's, on the worst box; "bare" is with saferl's rounding margin switched off.
"""

from collections.abc import Iterator
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.crown_peer import best_time
from benchmarks.table import Row, show
from saferl.bounds.crown import Crown, Method
from saferl.bounds.lirpa import ENVIRONMENT, METHODS, Lirpa
from saferl.core.network import Activation, Layer
from saferl.remote.worker import Worker, module_command

RADIUS = 0.05
SHALLOW, DEEP = (60, 64, 64, 2), (8, 64, 64, 64, 64, 2)
CASES: list[tuple[tuple[int, ...], Activation, Method, int]] = [
    *(
        (SHALLOW, activation, "crown", boxes)
        for activation in (Activation.RELU, Activation.TANH)
        for boxes in (1, 1024)
    ),
    *((DEEP, Activation.RELU, "crown", boxes) for boxes in (1, 1024)),
    *((SHALLOW, activation, "alpha", 16) for activation in (Activation.RELU, Activation.TANH)),
]


def random_layers(sizes: tuple[int, ...], activation: Activation) -> list[Layer]:
    """As torch initialises them."""
    rng = np.random.default_rng(0)
    kinds = [*[activation] * (len(sizes) - 2), Activation.IDENTITY]
    return [
        Layer(rng.uniform(-1, 1, (rows, columns)) / columns**0.5, rng.uniform(-1, 1, rows) / columns**0.5, kind)
        for (columns, rows), kind in zip(pairwise(sizes), kinds, strict=True)
    ]


def compare(worker: Worker, sizes: tuple[int, ...], activation: Activation, method: Method, boxes: int) -> Row:
    layers, outputs = random_layers(sizes, activation), np.eye(sizes[-1])
    centers = np.random.default_rng(1).uniform(-1, 1, (boxes, sizes[0]))
    low, high = (centers - RADIUS).astype(np.float32), (centers + RADIUS).astype(np.float32)
    repeats = 3 if method == "alpha" else 50 if boxes == 1 else 10
    Lirpa(worker, layers)
    theirs = worker.call("measure", low=low, high=high, method=METHODS[method], repeats=repeats)
    crown = Crown(layers, method)
    seconds = best_time(lambda: crown.bounds(low, high, outputs), repeats)
    width = np.diff(crown.bounds(low, high, outputs), axis=0)[0]
    with patch("saferl.bounds.crown.layer_error", lambda total, *_: 0 * total):
        bare = np.diff(crown.bounds(low, high, outputs), axis=0)[0]
    their_width = theirs["high"] - theirs["low"]
    return Row(
        f"{METHODS[method]}, {'-'.join(map(str, sizes))} {activation.name.lower()}, {boxes:,} box{'es' * (boxes > 1)}",
        f"{seconds * 1e3:.2f} ms; width {np.max(width / their_width):.4f}, bare {np.max(bare / their_width):.4f}",
        f"auto_LiRPA {theirs['seconds'] * 1e3:.2f} ms",
        theirs["seconds"] / seconds,
    )


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    command = ["env", "PYTHONPATH=.", *module_command(ENVIRONMENT.interpreter(), "benchmarks.crown_peer")]
    with Worker(command, "auto_LiRPA", timeout=600) as worker:
        for case in CASES:
            yield compare(worker, *case)


if __name__ == "__main__":
    show(rows())
