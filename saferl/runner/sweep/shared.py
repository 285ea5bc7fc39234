"""What the jobs of one sweep make once and share: the monitor's episodes, early figures and the MLflow model."""

import hashlib
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from saferl.runner.cache import cached_folder
from saferl.runner.options import OPTIONS

_GROUPS = list(OPTIONS)
#: Nothing that these groups do can reach the stages up to the monitor.
_LATER = (*_GROUPS[_GROUPS.index("monitor") + 1 :], "workers", "fail_on", "cluster")


@dataclass(frozen=True)
class Reuse:
    #: None outside a sweep, where nothing is shared.
    folder: Path | None
    settings: Mapping[str, str]

    def rollouts(self, stage: str) -> AbstractContextManager[None]:
        if self.folder is None or stage != "monitor":
            return nullcontext()
        from saferl.rollout.kept_batches import reuse_rollouts

        # A formula changes an episode only through a shield.
        ignored = ["monitor"] if "shield" in self.settings else ["monitor", "spec"]
        return reuse_rollouts(self.folder / f"rollouts-{fingerprint(_without(self.settings, *_LATER, *ignored))}")

    def write(self, stage: str, key: object, write: Callable[[Path], object], path: Path) -> None:
        """As `write(path)`, for a file or a folder that `key` and the settings up to the monitor determine."""
        if self.folder is None or stage in _LATER:
            write(path)
            return
        settings = fingerprint(_without(self.settings, *_LATER))
        kept, _ = cached_folder(self.folder, stage, (settings, key, path.name), lambda new: write(new / path.name))
        if (made := kept / path.name).is_dir():
            shutil.copytree(made, path, dirs_exist_ok=True)
        elif made.is_file():
            shutil.copyfile(made, path)


def fingerprint(settings: Mapping[str, str]) -> str:
    """Changes with the settings that can change a result, and with the files and local modules that they name."""
    digest = hashlib.sha256(repr(sorted(_without(settings, "workers", "cluster").items())).encode())
    for value in settings.values():
        for word in [value, *re.findall(r'"([^"]+)"', value)]:
            for file in _files_named(word):
                with suppress(OSError, ValueError):
                    if file.is_file():
                        digest.update(f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}".encode())
    return digest.hexdigest()[:24]


def _files_named(word: str) -> list[Path]:
    """By `path`, `path:name`, `module:name` or `module.name`."""
    head = word.partition(":")[0]
    modules = [f"{module.replace('.', '/')}.py" for module in (head, head.rpartition(".")[0])]
    return [Path(name) for name in (word, head, *modules)]


def _without(settings: Mapping[str, str], *groups: str) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key.partition(".")[0] not in groups}
