"""Finding the code that a user names in a setting."""

import pkgutil
import runpy
import sys
from pathlib import Path
from typing import Any

from saferl.core.errors import SafeRLError, did_you_mean, explained, require


def allow_local_imports() -> None:
    """Let modules in the current folder be imported, as they are for a script that stands there."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)


def run_file(path: str, setting: str) -> dict[str, Any]:
    """The names that a user's Python file defines."""
    require(Path(path).is_file(), f"{setting}: there is no file {Path(path).resolve()}.")
    allow_local_imports()
    try:
        return runpy.run_path(path, run_name=f"saferl_user_{Path(path).stem}")
    except Exception as error:
        raise SafeRLError(f"{setting}: {path} raised {type(error).__name__}: {error}") from error


def resolve(target: str, setting: str) -> Any:
    """The object at `package.module.name`, `package.module:name` or `path/to/file.py:name`."""
    path, _, name = target.rpartition(":")
    if path.endswith(".py"):
        names = run_file(path, setting)
        public = [known for known in names if not known.startswith("_")]
        require(name in names, f"{setting}: {path} defines no '{name}'. {did_you_mean(name, public)}")
        return names[name]
    allow_local_imports()
    advice = "Write it as module.name, with the module installed or in the current folder, or as file.py:name."
    with explained(f"{setting}: cannot import '{target}'", advice):
        return pkgutil.resolve_name(target)
