"""Batches of episodes kept on disk, for runs that judge the same loop by different formulas."""

import hashlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from saferl.core.trace_file import load_traces, save_traces
from saferl.core.traces import Traces

_folder: ContextVar[Path | None] = ContextVar("rollouts", default=None)


@contextmanager
def reuse_rollouts(folder: Path) -> Iterator[None]:
    """The caller vouches that `folder` serves one loop only."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def reuse_folder() -> Path | None:
    return _folder.get()


def kept_batch(folder: Path, key: Sequence[object], run: Callable[[], Traces]) -> Traces:
    """A file gets its name only once it is complete."""
    file = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.parquet"
    if file.is_file():
        return load_traces(file)
    traces = run()
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = folder / f"{uuid.uuid4().hex}.part"
    save_traces(traces, unfinished)
    unfinished.replace(file)
    return traces
