"""Shields and their cache as files: NumPy archives without pickles."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from saferl.core.array_file import reading_arrays, save_arrays
from saferl.core.arrays import Array
from saferl.core.digest import digest, source_of
from saferl.core.errors import SafeRLError
from saferl.core.stored import replacing

FORMAT = 1
FILE_NAME = "shield.npz"


class Archive(NamedTuple):
    path: Path
    #: JSON. Its `kind` says what else it holds.
    header: Mapping[str, Any]
    arrays: dict[str, Array]

    def write(self) -> None:
        save_arrays(self.path, FORMAT, {"header": json.dumps(self.header), **self.arrays})

    def misplaced(self, advice: str) -> SafeRLError:
        return SafeRLError(f"{self.path} is the shield of another environment. {advice}")


@contextmanager
def reading_shield(path: Path) -> Iterator[Archive]:
    with reading_arrays(path, "a shield", FORMAT) as arrays:
        yield Archive(path, json.loads(str(arrays.pop("header"))), arrays)


def solver_key(*inputs: object) -> str:
    """A key that also changes with the code that solves and plays games."""
    return digest(*inputs, source_of("finite", "shield"))[:32]


def cached_array(cache: Path | None, key: str, compute: Callable[[], Array]) -> tuple[Array, bool]:
    """And whether the cache had it. `key` covers the code that computes it. A damaged entry is computed again."""
    if cache is None:
        return compute(), False
    path = cache / "shields" / f"{key}.npz"
    with suppress(SafeRLError), reading_arrays(path, "a winning region", FORMAT) as saved:
        return saved["array"], True
    with replacing(path) as draft:
        # A cache that cannot be written must show before the work, and not cost its result.
        draft.touch()
        array = compute()
        save_arrays(draft, FORMAT, {"array": array})
    return array, False
