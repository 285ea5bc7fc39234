"""A cache of folders, each made once from everything that determines it."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from saferl.core.digest import digest
from saferl.core.errors import SafeRLError
from saferl.core.progress import progress


def cached_folder(cache: Path, label: str, key: Sequence[object], fill: Callable[[Path], object]) -> tuple[Path, bool]:
    """The folder for `key`, and whether it was there already. Otherwise `fill` writes it.

    The parts of `key` count by their `repr`. A folder gets its name only once it is complete, and of several jobs that
    want the same one, one fills it while the others wait.
    """
    folder = cache / f"{label}-{digest(tuple(key))[:24]}"
    if folder.is_dir():
        return folder, True
    lock = _acquire(folder.with_suffix(".lock"))
    partial = folder.with_suffix(".partial")
    try:
        if folder.is_dir():
            return folder, True
        # A job that was killed leaves its partial folder behind.
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        fill(partial)
        partial.rename(folder)
        return folder, False
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        lock.release()


def _acquire(path: Path) -> FileLock:
    lock = FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        with progress(f"waiting for another job to finish {path.stem}"):
            lock.acquire()
    except OSError as error:
        raise SafeRLError(f"Cannot write to the cache {path.parent} ({error}). Choose another folder.") from error
    return lock
