"""Environments for the peers whose requirements conflict with saferl's. Each is built once, under `.saferl/peers`."""

import subprocess
import sys
import venv
from pathlib import Path

from filelock import FileLock

FOLDER = Path(__file__).resolve().parents[1] / ".saferl" / "peers"


def peer_python(name: str, *requirements: str) -> Path:
    """The interpreter of an environment that holds these pinned requirements."""
    folder = FOLDER / name
    python, record = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *requirements])
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / f"{name}.lock"):
        if not record.is_file() or record.read_text() != wanted:
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
            subprocess.run(
                [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *requirements], check=True
            )
            # Written last, so that an interrupted installation is done again.
            record.write_text(wanted)
    return python
