"""Shields and their cache as files: NumPy archives without pickles."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from saferl.core.arrays import Array
from saferl.core.errors import SafeRLError, require

FORMAT = 1
FILE_NAME = "shield.npz"
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


class Archive(NamedTuple):
    path: Path
    #: JSON. Its `kind` says what else it holds.
    header: Mapping[str, Any]
    arrays: dict[str, Array]

    def write(self) -> None:
        header = json.dumps({"format": FORMAT, **self.header})
        with self.path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, header=header, **self.arrays)

    def misplaced(self, advice: str) -> SafeRLError:
        return SafeRLError(f"{self.path} is the shield of another environment. {advice}")


@contextmanager
def reading(path: Path) -> Iterator[Archive]:
    """An entry that the block finds missing or malformed gets the same message as a damaged file."""
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file))
        header = json.loads(str(arrays.pop("header")))
        require(
            header["format"] == FORMAT,
            f"{path} has format {header['format']}, but this saferl reads format {FORMAT}. Upgrade saferl.",
        )
        yield Archive(path, header, arrays)
    except _UNREADABLE as error:
        raise SafeRLError(f"{path} is not a shield saved by saferl: {error}") from error


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """By renaming, so that the other jobs of a sweep never read half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_file = path.with_suffix(f".{os.getpid()}.npz")
    write(partial_file)
    partial_file.replace(path)


def cached_array(cache: Path | None, key: str, compute: Callable[[], Array]) -> tuple[Array, bool]:
    """And whether the cache had it. `key` covers the code that computes it. A damaged entry is computed again."""
    if cache is None:
        return compute(), False
    path = cache / "shields" / f"{key}.npz"
    with suppress(*_UNREADABLE), path.open("rb") as file:
        return np.load(file)["array"], True
    array = compute()
    write_whole(path, lambda target: np.savez_compressed(target, array=array))
    return array, False
