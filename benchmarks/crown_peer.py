"""The side of `benchmarks.crown` that runs beside auto_LiRPA, so that the pipe is not part of its time."""

import time
import timeit
from collections.abc import Callable
from typing import Any

from saferl.bounds.lirpa_worker import Service
from saferl.remote.protocol import Message
from saferl.remote.server import Calls, serve


def best_time(run: Callable[[], object], repeats: int) -> float:
    return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=repeats))


def start() -> Calls:
    service = Service()
    import torch

    torch.set_num_threads(1)

    def measure(low: Any, high: Any, method: str, repeats: int) -> Message:
        lowest, highest = (bound.detach().numpy() for bound in service.compute(low, high, None, method))
        seconds = best_time(lambda: service.compute(low, high, None, method), repeats)
        return {"low": lowest, "high": highest, "seconds": seconds}

    return {"load": service.load, "measure": measure}


if __name__ == "__main__":
    serve("auto_LiRPA", start)
