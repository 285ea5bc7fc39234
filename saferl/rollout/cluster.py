"""A Ray cluster as the workers of `ordered_map`, through joblib's Ray backend."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from saferl.core.errors import SafeRLError, require

_PROBE_SECONDS = 3
# Batches are pure functions of their episode numbers, so one that is lost with its worker can simply run again. The
# workers reserve no core, since the replacements for a lost node could otherwise wait for one for ever.
_WORKER_OPTIONS = {"max_restarts": 3, "max_task_retries": 3, "num_cpus": 0, "scheduling_strategy": "SPREAD"}

_current: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


class Cluster:
    def __init__(self, parallel: Any, size: int) -> None:
        self._parallel = parallel
        #: One worker for each of its cores.
        self.size = size

    def map(self, function: Callable[..., Any], calls: Sequence[tuple[object, ...]]) -> list[Any]:
        from joblib import delayed
        from ray.exceptions import RayError

        try:
            return list(self._parallel(delayed(function)(*arguments) for arguments in calls))
        except RayError as error:
            raise SafeRLError(f"The Ray cluster could not finish a batch of episodes: {error}") from error


def current_cluster() -> Cluster | None:
    return _current.get()


def check_cluster(address: str) -> None:
    """Ray itself would go on trying a dead address for minutes."""
    require(find_spec("ray") is not None, "cluster= needs Ray. Install saferl's extra: pip install '.[ray]'.")
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    require(bool(host) and port.isdecimal(), f"cluster must be auto or the head's HOST:PORT, not '{address}'.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise SafeRLError(f"No Ray cluster answers at {address}. Start one with `ray start --head`.") from error


@contextmanager
def on_cluster(address: str) -> Iterator[None]:
    """Episodes that run inside go to the cluster, except where `workers=1` keeps them here."""
    check_cluster(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    from joblib import Parallel, parallel_config
    from ray.util.joblib import register_ray

    # A job of Hydra's Ray launcher is connected already.
    if connect := not ray.is_initialized():
        try:
            ray.init(address, logging_level="ERROR")
        except ConnectionError as error:
            raise SafeRLError(f"Cannot join the Ray cluster '{address}': {error}") from error
    try:
        register_ray()
        size = max(1, int(ray.cluster_resources().get("CPU", 0)))
        with parallel_config("ray", ray_remote_args=_WORKER_OPTIONS):
            parallel = Parallel(size, batch_size=1, pre_dispatch="all")
        with parallel:
            token = _current.set(Cluster(parallel, size))
            try:
                yield
            finally:
                _current.reset(token)
    finally:
        if connect:
            ray.shutdown()
