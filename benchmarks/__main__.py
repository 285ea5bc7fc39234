"""`make bench`: runs each benchmark in a process of its own, and writes their rows and methods into the docs.

`python -m benchmarks NAME ...` renews only those benchmarks' rows.
"""

import ast
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import joblib

from benchmarks.table import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"
NAMES = (
    "monitor", "smc", "smc_episodes", "games", "crown", "rollout", "training", "vnncomp", "verifiers", "shields",
    "stress", "point_goal", "command_line", "untuned",
)  # fmt: skip
_HEAD = "| benchmark | job | saferl | peer or reference | ratio |\n| --- | --- | --- | --- | ---: |"
_WRITTEN = re.compile(r"(?<=<!-- make bench writes from here -->\n).*(?=<!-- to here -->)", re.DOTALL)


def hardware() -> str:
    cpus = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.is_file() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"Measured on {joblib.cpu_count()} cores ({named[1] if named else platform.processor()}) with "
        f"{memory / 2**30:.0f} GB, without a GPU, under {platform.system()}, Python "
        f"{platform.python_version()} and torch {version('torch')}."
    )


def method(name: str) -> str:
    text = ast.get_docstring(ast.parse((ROOT / "benchmarks" / f"{name}.py").read_bytes())) or ""
    return f"- **`{name}`.** " + re.sub(r"\n+", "\n  ", text)


def with_rows(page: str, name: str, rows: list[str], machine: str) -> str:
    """The other benchmarks' rows stay only if they are from the same kind of machine."""
    earlier = page.splitlines() if machine in page else []
    starts = {each: f"| `{each}` " for each in NAMES}
    table = {each: [row for row in earlier if row.startswith(start)] for each, start in starts.items()}
    table[name] = [starts[name] + row for row in rows]
    body = "\n".join(row for rows in table.values() for row in rows)
    methods = "\n".join(method(each) for each, rows in table.items() if rows)
    return _WRITTEN.sub(lambda _: f"\n{machine}\n\n{_HEAD}\n{body}\n\n## Methods\n\n{methods}\n\n", page)


def measure(name: str) -> list[str]:
    rows = []
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        for row in process.stdout:
            print(f"{name} {row}", end="", flush=True)
            rows += [row.rstrip()] * row.startswith("| ")
    if process.returncode:
        raise SystemExit(f"The benchmark {name} failed, so its rows stay as they were.")
    return rows


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        raise SystemExit(f"There is no benchmark {', '.join(unknown)}. Choose from: {' '.join(NAMES)}.")
    for name in names or NAMES:
        if rows := measure(name):
            PAGE.write_text(with_rows(PAGE.read_text("utf-8"), name, rows, hardware()), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
