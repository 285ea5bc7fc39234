"""Bounds on the same networks and boxes, by saferl and by auto_LiRPA: `python -m benchmarks.crown`.

Times are CPU times on one thread, the best of several runs. auto_LiRPA works in float32 without gradients, and is
timed inside its own process. Widths are those of the output intervals, saferl's over auto_LiRPA's. The last column
is the worst ratio once saferl's float32 rounding margin is switched off.
"""

from itertools import pairwise
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.crown_peer import best_time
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


def compare(worker: Worker, sizes: tuple[int, ...], activation: Activation, method: Method, boxes: int) -> str:
    layers, rows = random_layers(sizes, activation), np.eye(sizes[-1])
    centers = np.random.default_rng(1).uniform(-1, 1, (boxes, sizes[0]))
    low, high = (centers - RADIUS).astype(np.float32), (centers + RADIUS).astype(np.float32)
    repeats = 3 if method == "alpha" else 50 if boxes == 1 else 10
    Lirpa(worker, layers)
    theirs = worker.call("measure", low=low, high=high, method=METHODS[method], repeats=repeats)
    crown = Crown(layers, method)
    seconds = best_time(lambda: crown.bounds(low, high, rows), repeats)
    width = np.diff(crown.bounds(low, high, rows), axis=0)[0]
    with patch("saferl.bounds.crown.layer_error", lambda total, *_: 0 * total):
        bare = np.diff(crown.bounds(low, high, rows), axis=0)[0]
    their_width = theirs["high"] - theirs["low"]
    return (
        f"| {'-'.join(map(str, sizes))} {activation.name.lower()} | {method} | {boxes} | {theirs['seconds'] * 1e3:.2f} "
        f"| {seconds * 1e3:.2f} | {theirs['seconds'] / seconds:.1f} | {np.mean(width / their_width):.4f} "
        f"| {np.max(width / their_width):.4f} | {np.max(bare / their_width):.4f} |"
    )


def main() -> None:
    torch.set_num_threads(1)
    print("| network | method | boxes | auto_LiRPA, ms | saferl, ms | speed-up | mean width | worst | no margin |")
    print("| --- " * 9 + "|")
    command = ["env", "PYTHONPATH=.", *module_command(ENVIRONMENT.interpreter(), "benchmarks.crown_peer")]
    with Worker(command, "auto_LiRPA", timeout=600) as worker:
        for case in CASES:
            print(compare(worker, *case), flush=True)


if __name__ == "__main__":
    main()
