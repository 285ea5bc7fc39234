"""Named arrays as a NumPy archive, with a format version and without pickles."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast
from zipfile import ZipFile

import numpy as np
from numpy.typing import ArrayLike

from saferl.core.arrays import Array
from saferl.core.errors import require
from saferl.core.stored import check_format, reading

MAX_UNPACKED_BYTES = 4 << 30


def save_arrays(path: Path, version: int, arrays: Mapping[str, ArrayLike]) -> None:
    # Given a name, NumPy would add a suffix of its own.
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, format=version, **arrays)


@contextmanager
def reading_arrays(path: Path | str, what: str, version: int) -> Iterator[dict[str, Array]]:
    # A header may claim any shape, and a zip entry any compression (NotImplementedError is a RuntimeError).
    with (
        reading(path, what, MemoryError, RuntimeError),
        Path(path).open("rb") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        require(
            sum(entry.file_size for entry in cast(ZipFile, archive.zip).infolist()) <= MAX_UNPACKED_BYTES,
            f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, which is more than saferl reads.",
        )
        check_format(path, archive["format"].item(), version)
        arrays = {name: archive[name] for name in archive if name != "format"}
    with reading(path, what):
        yield arrays
