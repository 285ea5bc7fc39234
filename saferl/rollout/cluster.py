"""A Ray cluster as the workers of `ordered_map`, through joblib's Ray backend."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from saferl.core.errors import SafeRLError, require

_PROBE_SECONDS = 3
_ATTEMPTS = 5
# With a whole core each, workers could wait for ever on a busy cluster. With none, Ray does not spread them.
_WORKER_OPTIONS = {"num_cpus": 0.01, "scheduling_strategy": "SPREAD"}

_current: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


class Cluster:
    """One worker for each core. They start when first needed, and stay until `close`."""

    def __init__(self) -> None:
        self._workers = ExitStack()
        self._parallel: Any = None

    @property
    def size(self) -> int:
        import ray

        return max(1, int(ray.cluster_resources().get("CPU", 0)))

    def map(self, function: Callable[..., Any], calls: Sequence[tuple[object, ...]]) -> list[Any]:
        """`function` must be pure and raise nothing. If a worker is lost, the nodes that remain repeat the calls."""
        from joblib import Parallel, delayed, parallel_config
        from ray.exceptions import RayError

        for _ in range(_ATTEMPTS):
            try:
                if self._parallel is None:
                    with parallel_config("ray", ray_remote_args=_WORKER_OPTIONS):
                        self._parallel = self._workers.enter_context(Parallel(self.size, batch_size=1))
                return list(self._parallel(delayed(function)(*arguments) for arguments in calls))
            # After a loss joblib asks for as many workers as before, which Ray refuses with a ValueError.
            except (RayError, ValueError) as error:
                loss = error
                self.close()
        raise SafeRLError(f"The Ray cluster lost a worker {_ATTEMPTS} times on the same episodes: {loss}") from loss

    def close(self) -> None:
        self._parallel = None
        self._workers.close()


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
    from ray.util.joblib import register_ray

    # A job of Hydra's Ray launcher is connected already.
    if connect := not ray.is_initialized():
        try:
            ray.init(address, logging_level="ERROR")
        except ConnectionError as error:
            raise SafeRLError(f"Cannot join the Ray cluster '{address}': {error}") from error
    register_ray()
    token = _current.set(cluster := Cluster())
    try:
        yield
    finally:
        _current.reset(token)
        cluster.close()
        if connect:
            ray.shutdown()
