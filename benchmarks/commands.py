"""Runs a program to its end, for its time and peak memory."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.table import ROOT


class Finished(NamedTuple):
    seconds: float
    cpu_seconds: float
    #: Of the largest single process.
    megabytes: float
    output: str


def run_module(module: str, arguments: Sequence[str], folder: Path, status: int = 0) -> Finished:
    command, began = [sys.executable, "-m", module, *arguments], time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env={**os.environ, "PYTHONPATH": str(ROOT)}, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT, text=True,
    ) as process:  # fmt: skip
        output = process.stdout.read()
        _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        raise SystemExit(f"{' '.join(command)} ended unexpectedly:\n{output}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Finished(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes, output)


def run_saferl(settings: Sequence[str], folder: Path) -> tuple[Finished, dict[str, Any]]:
    """Also the stages of its summary.json."""
    finished = run_module("saferl", [*settings, "hydra.run.dir=run"], folder)
    return finished, json.loads((folder / "run" / "summary.json").read_bytes())["stages"]
