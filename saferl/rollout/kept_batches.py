"""Batches of episodes kept on disk, for runs that judge the same loop by different formulas."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from saferl.core.digest import digest
from saferl.core.stored import replacing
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
    file = folder / f"{digest(key)[:24]}.parquet"
    if file.is_file():
        return load_traces(file)
    traces = run()
    with replacing(file) as draft:
        save_traces(traces, draft)
    return traces
