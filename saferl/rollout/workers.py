"""An ordered, lazy map over all cores, in which the calling process works too."""

import os
import random
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np

from saferl.core.errors import SafeRLError
from saferl.core.importing import allow_local_imports
from saferl.rollout.cluster import Cluster, current_cluster

Job = TypeVar("Job")
Output = TypeVar("Output")

# Starting a process takes about a second, which shorter work would never win back.
_PROCESS_AFTER_SECONDS = 0.5
_JOBS_A_HELPER = 2
_LOOKAHEAD_A_WORKER = 4
_NOT_COPIED = (TypeError, ValueError, RuntimeError, cloudpickle.pickle.PicklingError)


def worker_count(workers: int | None) -> int:
    """`workers`, or the cores that this process may use. Inside `on_cluster`, those of the cluster."""
    if workers != 1 and (cluster := current_cluster()):
        return cluster.size
    if workers:
        return workers
    from joblib import cpu_count

    return int(cpu_count())


def ordered_map(
    function: Callable[[Job], Output], jobs: Iterable[Job], *, workers: int | None, threads: bool
) -> Generator[Output, None, None]:
    """Results and errors come in the order of `jobs`, and only a few jobs run ahead of the consumer."""
    if workers != 1 and (cluster := current_cluster()):
        yield from _on_cluster(cluster, function, iter(jobs))
        return
    workers = worker_count(workers)
    if workers == 1:
        yield from map(function, jobs)
        return
    helpers = _Helpers(function, workers - 1, threads)
    pending: deque[Future[Output]] = deque()
    try:
        for index, job in enumerate(jobs):
            # The first job stays here: it compiles the kernels, and is often the only one.
            if (
                index
                and helpers.ready()
                and sum(not future.done() for future in pending) < _JOBS_A_HELPER * (workers - 1)
            ):
                pending.append(helpers.submit(job))
            else:
                pending.append(_run_here(function, job))
            while pending and (pending[0].done() or len(pending) >= _LOOKAHEAD_A_WORKER * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise SafeRLError(
            "A worker process died: the environment or the agent crashed, or memory ran out. Try workers=1."
        ) from error
    finally:
        for future in pending:
            future.cancel()
        helpers.close()


def _on_cluster(cluster: Cluster, function: Callable[[Job], Output], jobs: Iterator[Job]) -> Iterator[Output]:
    """In rounds, since joblib's Ray backend cannot stream results. They start small, in case of an early stop."""
    try:
        payload = cloudpickle.dumps(function)
    except _NOT_COPIED as error:
        raise SafeRLError(
            f"The environment or agent cannot be copied to a cluster ({error}). Leave out cluster=."
        ) from error
    share = 1
    while calls := [(payload, Path.cwd(), job) for job in islice(jobs, share * cluster.size)]:
        share = min(share + 1, _LOOKAHEAD_A_WORKER)
        for output, fault in cluster.map(_call_in, calls):
            if fault:
                raise fault
            yield output


def _run_here(function: Callable[[Job], Output], job: Job) -> Future[Output]:
    future: Future[Output] = Future()
    try:
        future.set_result(function(job))
    except Exception as error:
        future.set_exception(error)
    return future


class _Helpers(Generic[Job, Output]):
    """Threads, or processes that take jobs once they have started. What cannot be copied to them stays here."""

    def __init__(self, function: Callable[[Job], Output], count: int, threads: bool) -> None:
        self._function = function
        self._count = count
        self._threads = threads
        self._executor: Executor | None = ThreadPoolExecutor(count) if threads else None
        self._began = time.monotonic()
        self._payload = b""
        self._started: Future[None] | None = None

    def ready(self) -> bool:
        if self._threads:
            return True
        if self._started is None and time.monotonic() - self._began > _PROCESS_AFTER_SECONDS:
            self._start_processes()
        return self._started is not None and self._started.done() and self._started.exception() is None

    def submit(self, job: Job) -> Future[Output]:
        if self._executor is None:
            raise RuntimeError("The helpers have not started.")
        if self._threads:
            return self._executor.submit(self._function, job)
        return self._executor.submit(_call, self._payload, job)

    def close(self) -> None:
        if self._threads and self._executor is not None:
            self._executor.shutdown()

    def _start_processes(self) -> None:
        from joblib.externals.loky import get_reusable_executor

        self._started = Future()
        with suppress(*_NOT_COPIED):
            self._payload = cloudpickle.dumps(self._function)
            one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
            executor = get_reusable_executor(self._count, timeout=60, initializer=_ignore_interrupts, env=one_thread)
            self._executor, self._started = executor, executor.submit(_prepare, self._payload, os.getcwd())  # noqa: PTH109


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the whole process group, and only the caller should act on it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@lru_cache(maxsize=1)
def _unpack(payload: bytes) -> Any:
    function = cloudpickle.loads(payload)
    # A user's module may seed the global generators as it is imported, and workers would then repeat each other.
    random.seed()
    np.random.seed()  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.seed()
    return function


def _prepare(payload: bytes, folder: str) -> None:
    os.chdir(folder)
    _unpack(payload)


def _call(payload: bytes, job: Any) -> Any:
    return _unpack(payload)(job)


def _call_in(payload: bytes, folder: Path, job: Any) -> tuple[Any, Exception | None]:
    """An error is returned, so that it is raised only once the consumer has come as far as its job."""
    try:
        if folder.is_dir():
            os.chdir(folder)
            allow_local_imports()
        return _call(payload, job), None
    except Exception as error:
        return None, error
