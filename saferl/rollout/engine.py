"""Episodes of a loop, in index order, on all cores and in bounded memory."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from saferl.core.arrays import Floats
from saferl.core.errors import require
from saferl.core.progress import progress
from saferl.core.random import episode_keys
from saferl.core.traces import Traces
from saferl.rollout.batch import run_batch, simulated_signals
from saferl.rollout.kept_batches import kept_batch, reuse_folder
from saferl.rollout.loop import Loop
from saferl.rollout.workers import ordered_map

Summary = TypeVar("Summary")

_BATCH_BYTES = 48 << 20
#: Of the traces that `rollout` returns. Joining them takes as much again.
MAX_KEPT_BYTES = 2 << 30
_ASSUMED_STEPS = 1000
# (first, largest) batch. Batches double in between, so that a short job or an early stop wastes little.
_COMPILED_BATCH = (256, 8192)
_REAL_BATCH = (8, 64)


def rollout(
    loop: Loop,
    episodes: int,
    *,
    seed: int = 0,
    stage: str = "rollout",
    signals: Iterable[str] | None = None,
    starts: Floats | None = None,
    horizon: int | None = None,
    real: bool = False,
    workers: int | None = None,
) -> Traces:
    """The first `episodes` episodes, all in memory. See `stream` for the arguments."""
    require(episodes > 0, "The number of episodes must be at least 1.")
    parts, count, size = [], 0, 0
    batches = stream(
        loop, _whole, stop=episodes, seed=seed, stage=stage, signals=signals, starts=starts, horizon=horizon,
        real=real, workers=workers,
    )  # fmt: skip
    with progress(f"{stage}: episodes", episodes) as advance:
        for part in batches:
            parts.append(part)
            count += len(part)
            size += 8 * (int(part.offsets[-1]) * len(part.signals) + 2 * len(part))
            require(
                (expected := size * episodes // count) <= MAX_KEPT_BYTES,
                f"{stage}: {episodes:,} episodes would fill {expected / 2**30:,.1f} GiB, and the limit for those kept "
                f"in memory is {MAX_KEPT_BYTES >> 30} GiB. Ask for at most {MAX_KEPT_BYTES * count // size:,}.",
            )
            advance(len(part))
    return Traces.concatenate(parts)


def stream(
    loop: Loop,
    summarise: Callable[[Traces], Summary],
    *,
    first: int = 0,
    stop: int | None = None,
    seed: int = 0,
    stage: str = "rollout",
    signals: Iterable[str] | None = None,
    starts: Floats | None = None,
    horizon: int | None = None,
    real: bool = False,
    workers: int | None = None,
) -> Generator[Summary, None, None]:
    """Yield `summarise(traces)` for consecutive batches of the episodes from `first` up to `stop`, or for ever.

    Episode `i` depends on `seed`, `stage` and `i` alone. Batches end only when all their episodes have, so short
    episodes are not favoured. `summarise` runs in the workers.

    `signals` limits what is recorded. `starts[i]` is the start state of episode `i`. `horizon` cuts episodes after
    so many steps. `real` uses the real environment even where its model could stand in.
    """
    names = tuple(dict.fromkeys(loop.env.default_signals if signals is None else signals))
    simulated = simulated_signals(loop, names)
    loop.env.check_signals(simulated)
    if starts is not None:
        size = len(loop.env.require_model("Starting from a chosen state").state_names)
        require(
            stop is not None and starts.ndim == 2 and len(starts) >= stop and starts.shape[1] == size,
            f"Start states need the shape (episodes, {size}), but have {starts.shape}.",
        )
    compiled = not real and loop.env.is_compiled(simulated)
    steps = min(limit for limit in (horizon, loop.env.max_steps or _ASSUMED_STEPS) if limit is not None)
    smallest, largest = _COMPILED_BATCH if compiled else _REAL_BATCH
    largest, workers = loop.env.side_by_side(largest, workers, compiled=compiled)
    largest = max(1, min(largest, _BATCH_BYTES // (8 * (steps + 1) * (len(names) + 1))))
    jobs = (
        (span, None if starts is None else starts[span.start : span.stop])
        for span in _spans(first, stop, smallest, largest)
    )
    threads = compiled and loop.policy.thread_safe
    # Compiled episodes run faster than they load.
    kept = None if threads or starts is not None else reuse_folder()
    task = _Task(loop, summarise, seed, stage, names, horizon, real, kept)
    return ordered_map(task, jobs, workers=workers, threads=threads)


@dataclass(frozen=True)
class _Task(Generic[Summary]):
    loop: Loop
    summarise: Callable[[Traces], Summary]
    seed: int
    stage: str
    signals: tuple[str, ...]
    horizon: int | None
    real: bool
    kept: Path | None

    def __call__(self, job: tuple[range, Floats | None]) -> Summary:
        span, starts = job
        episodes = np.arange(span.start, span.stop)
        keys = episode_keys(self.seed, self.stage, episodes)
        run = partial(
            run_batch, self.loop, keys, episodes, self.signals, starts=starts, horizon=self.horizon, real=self.real
        )
        if self.kept is None:
            return self.summarise(run())
        # A twin and its real task make one loop in the settings, but not the same episodes.
        key = (self.loop.scope(), self.seed, self.stage, span, self.signals, self.horizon, self.real)
        return self.summarise(kept_batch(self.kept, key, run))


def _spans(first: int, stop: int | None, size: int, largest: int) -> Iterator[range]:
    while stop is None or first < stop:
        size = min(size, largest)
        yield range(first, first + size if stop is None else min(first + size, stop))
        first += size
        size *= 2


def _whole(traces: Traces) -> Traces:
    return traces
