"""Breaks each soundness mechanism on purpose, and checks that a test notices: `python -m benchmarks.mutations [WORD]`.

mutations.toml lists them by file. Each is applied to a temporary copy of the tree. With a word, only those that have
it in their file or name are run. The exit status is 1 if a mutant survives, or its text is not in its file once.
"""

import multiprocessing
import os
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[1]
# Imported once, and shared by every test run. Nothing of saferl may be among them.
_PRELOADED = ["torch", "numba", "pandas", "scipy.stats", "gymnasium", "hypothesis", "onnx"]
_SECONDS = 600
_OUTCOMES: dict[int | None, str] = {pytest.ExitCode.TESTS_FAILED: "killed", pytest.ExitCode.OK: "SURVIVED"}


class Mutation(NamedTuple):
    file: str
    name: str
    text: str
    replacement: str
    #: Below tests/, as pytest names it. It must fail.
    test: str

    def matches(self) -> bool:
        return (ROOT / "saferl" / self.file).read_text(encoding="utf-8").count(self.text) == 1


def read_mutations() -> list[Mutation]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return [Mutation(file, name, *entry) for file, entries in table.items() for name, entry in entries.items()]


def run_tests(tree: Path, tests: Sequence[str], mutation: Mutation | None = None) -> int | None:
    """Pytest's exit status on a copy of `tree`. The copy keeps its times, so only a changed file compiles again."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        copy = _copy(tree, Path(folder))
        if mutation:
            source = copy / "saferl" / mutation.file
            source.write_text(source.read_text("utf-8").replace(mutation.text, mutation.replacement), "utf-8")
        process = context.Process(target=_pytest, args=(copy, tests, mutation is not None))
        process.start()
        process.join(_SECONDS)
        status = process.exitcode
        process.kill()
        process.join()
        if not mutation:
            # What it compiled serves every mutant.
            _copy(copy, tree)
    return status


def _copy(tree: Path, target: Path) -> Path:
    for name in ("saferl", "tests", "conf"):
        shutil.copytree(tree / name, target / name, dirs_exist_ok=True)
    shutil.copy2(tree / "pyproject.toml", target)
    return target


def _pytest(tree: Path, tests: Sequence[str], quiet: bool) -> None:
    from hypothesis import Phase, settings

    # The first failing example is enough.
    settings.register_profile("unshrunk", phases=[Phase.explicit, Phase.generate], report_multiple_bugs=False)
    settings.load_profile("unshrunk")
    os.chdir(tree)
    sys.path.insert(0, str(tree))
    os.environ["PYTHONPATH"] = str(tree)
    os.dup2(os.open(os.devnull, os.O_WRONLY) if quiet else sys.stderr.fileno(), sys.stdout.fileno())
    sys.exit(pytest.main(["-x", "-q", "--tb=line", "--disable-warnings", *(f"tests/{test}" for test in tests)]))


def main(word: str = "") -> int:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    mutations = [one for one in read_mutations() if word in f"{one.file} {one.name}"]
    if stale := [f"{one.file}: {one.name}" for one in mutations if not one.matches()]:
        sys.exit(f"These texts are not in their files exactly once: {'; '.join(stale)}.")
    with tempfile.TemporaryDirectory() as folder:
        tree = _copy(ROOT, Path(folder))
        if not mutations or run_tests(tree, sorted({one.test for one in mutations})) != pytest.ExitCode.OK:
            sys.exit("No mutation is chosen, or its test fails without it.")
        print("| file | broken | test | mutant |\n| --- | --- | --- | --- |")
        killed = 0
        for one in mutations:
            status = run_tests(tree, [one.test], one)
            outcome = _OUTCOMES.get(status, "NO RESULT")
            killed += outcome == "killed"
            print(f"| {one.file} | {one.name} | {one.test} | {outcome} |", flush=True)
    print(f"\n{killed} of {len(mutations)} mutants were killed.")
    return int(killed < len(mutations))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
