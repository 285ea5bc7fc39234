"""Virtual environments for packages that cannot be installed beside saferl. uv builds each once, on first use."""

import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from saferl.core.errors import SafeRLError


@dataclass(frozen=True)
class SideEnvironment:
    name: str
    python: str
    #: Every package, each pinned: their own dependencies are not followed.
    requirements: tuple[str, ...]
    #: What to do if it cannot be built.
    alternative: str

    @property
    def folder(self) -> Path:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
        pins = hashlib.sha256(" ".join([self.python, *self.requirements]).encode()).hexdigest()[:12]
        return cache / "saferl" / "environments" / f"{self.name}-{pins}"

    def interpreter(self) -> Path:
        """Builds the environment if it is missing, or if the Python that it was made from has gone."""
        python = self.folder / "bin" / "python"
        if not python.exists():
            try:
                with FileLock(f"{self.folder}.lock"):
                    if not python.exists():
                        self._build()
            except OSError as error:
                raise self._failure(f"{error}. XDG_CACHE_HOME chooses another folder") from error
        return python

    def _build(self) -> None:
        print(f"Building an environment for {self.name} in {self.folder}. This happens once.", file=sys.stderr)
        # It gets its name last, so that an interrupted build is never taken for a finished one.
        draft = Path(f"{self.folder}.draft")
        for stale in (draft, self.folder):
            shutil.rmtree(stale, ignore_errors=True)
        try:
            self._uv("venv", "--no-project", "--relocatable", "--python", self.python, str(draft))
            if self.requirements:
                self._uv("pip", "install", "--no-deps", "--python", str(draft / "bin" / "python"), *self.requirements)
            draft.rename(self.folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _uv(self, *arguments: str) -> None:
        from uv import find_uv_bin

        # pyenv's shim for a version fails unless that version is selected.
        variables = {**os.environ, "PYENV_VERSION": self.python}
        # Run from the cache, so that the settings of a project in the current folder do not apply.
        done = subprocess.run(
            [find_uv_bin(), *arguments], capture_output=True, text=True, env=variables, cwd=self.folder.parent
        )
        if done.returncode:
            raise self._failure(f"it needs Python {self.python} and a package index, and uv says:\n{done.stderr}")

    def _failure(self, cause: str) -> SafeRLError:
        return SafeRLError(f"The environment for {self.name} cannot be built: {cause.strip()}\n{self.alternative}")
