"""Every command and Python block in the docs, run in the order of its page."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import pytest

from saferl.runner import cli, job
from saferl.runner.config.composition import compose
from saferl.runner.options import OPTIONS
from tests.docs.pages import PAGES, Command, File, Script, examples, prose, spans
from tests.docs.stand_ins import make_stand_ins

#: The most that each key may be. A command is checked as it is printed, and shrunk only after that.
CAPS = {
    "env": {"max_steps": 100},
    "agent": {
        "steps": 256, "episodes": 64, "envs": 4, "n_steps": 32, "batch_size": 64, "eval_episodes": 2, "n_epochs": 1,
    },
    "monitor": {"episodes": 4, "counterexamples": 1},
    "comparison": {"episodes": 8},
    "shield": {"steps": 1000},
    "risk": {"episodes": 8},
    "verifier": {"timeout": 1.0, "resolution": 3, "boxes": 1, "rounds": 1, "round_timeout": 0.2},
    "stress": {"episodes": 300, "baseline": 4, "top_k": 1, "steps": 500, "start_steps": 100, "test_episodes": 20},
    "smc": {"episodes": 20, "max_episodes": 2000},
    "repair": {"rounds": 1, "steps": 256, "episodes": 4},
}  # fmt: skip

#: Commands that hold one of these are composed and validated, and not run.
ONLY_COMPOSED = {
    "ssh HOST": "needs another machine",
    "cluster=": "needs a Ray cluster; tests/runner/test_at_scale.py runs one",
}
#: These show a form with placeholders, and are no commands.
FORMS = ("GROUP=OPTION KEY=VALUE ...", "--report FOLDER", "--upload FOLDER")
#: Examples that hold one of these need a side environment, a peer or an MLflow store.
HEAVY = re.compile("point_goal|auto_lirpa|stormpy|RUN_ID")


def shrunk(experiment):
    if "agent" not in experiment.choices:
        # Its files set its size.
        return experiment

    def capped(group, settings):
        sizes = {key: getattr(settings, key) for key in CAPS.get(group, ()) if hasattr(settings, key)}
        # None stands for a size that is chosen later, and 0 for "none of these".
        caps = {key: CAPS[group][key] for key, size in sizes.items() if size is None or size > CAPS[group][key]}
        return replace(settings, **caps)

    choices = {group: replace(one, settings=capped(group, one.settings)) for group, one in experiment.choices.items()}
    return replace(experiment, choices=choices)


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder, after which nothing that an example imported or registered is left."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    for group, options in OPTIONS.items():
        monkeypatch.setitem(OPTIONS, group, dict(options))
    # Drawing would take most of the time, and each figure has a test of its own.
    monkeypatch.setattr("saferl.runner.output.folder._write_figure", lambda draw, path: path.touch())
    yield tmp_path
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)
        for name in re.findall(r'register\("(.+?)"', file.read_text()):
            gym.registry.pop(name, None)


def run(command, cache, *, tracked=False):
    """The summaries that it wrote."""
    make_stand_ins(command.arguments)
    earlier = set(Path().rglob("summary.json"))
    arguments = [*command.arguments, f"cache={cache}", "workers=1", f"tracking.enabled={tracked}"]
    with pytest.MonkeyPatch.context() as patch:
        if not command.promise:
            patch.setattr(job, "to_experiment", lambda config, whole=job.to_experiment: shrunk(whole(config)))
        if command.script:
            patch.setattr(sys, "argv", [command.script, *arguments])
            with pytest.raises(SystemExit) as ended:
                runpy.run_path(command.script, run_name="__main__")
        status = ended.value.code if command.script else cli.main(arguments)
    # A shrunk agent may well fail the requirement.
    assert status in ((0, 3) if "fail_on=" in command.text else (0,)), command.text
    return [json.loads(file.read_text()) for file in set(Path().rglob("summary.json")) - earlier]


def check(command, cache, *, tracked):
    if command.text.startswith(FORMS):
        return
    if any(mark in command.text for mark in ONLY_COMPOSED):
        compose(command.arguments)
        return
    summaries = run(command, cache, tracked=tracked)
    assert summaries or {"--cfg", "--help"} & set(command.arguments), command.text
    if command.promise:
        stage, verdict = command.promise
        assert [summary["stages"][stage]["verdict"] for summary in summaries] == [verdict], command.text


def is_heavy(example):
    return not isinstance(example, File) and bool(HEAVY.search(example.text))


def is_input(example):
    """A later example may read what it leaves."""
    return isinstance(example, File) or "hydra.run.dir=" in example.text


CASES = [
    pytest.param(page, heavy, id=page + "-heavy" * heavy, marks=[pytest.mark.extras] * heavy)
    for page in PAGES
    for heavy in sorted({is_heavy(example) for example in examples(page)})
]


@pytest.mark.parametrize(("page", "heavy"), CASES)
def test_examples_run(page, heavy, folder, cache):
    chosen = [one for one in examples(page) if is_heavy(one) == heavy or (is_input(one) and not is_heavy(one))]
    names = {"__name__": "__main__"}
    if "[library tutorial](library.md)" in PAGES[page].read_text(encoding="utf-8"):
        exec(examples("library.md")[0].text, names)
    if tracked := any("RUN_ID" in one.text for one in chosen):
        summary, *_ = run(Command("env=cartpole agent=ppo"), cache, tracked=True)
        chosen = [replace(one, text=one.text.replace("RUN_ID", summary["mlflow_run_id"])) for one in chosen]
    for example in sorted(dict.fromkeys(chosen), key=lambda one: not isinstance(one, File)):
        if isinstance(example, File):
            Path(example.name).parent.mkdir(parents=True, exist_ok=True)
            Path(example.name).write_text(example.text, encoding="utf-8")
        elif isinstance(example, Script):
            exec(compile(example.text, page, "exec"), names)
        else:
            check(example, cache, tracked=tracked)


def test_rows_that_change_an_earlier_row_are_valid():
    """The rows that stand alone are run with the other examples."""
    whole = {example.text for example in examples("coming_from.md")}
    cells = re.findall(r"^\|[^|]+\| (`.*?) \|", prose("coming_from.md"), re.MULTILINE)
    base, changed = [], 0
    for cell in cells:
        if cell.strip("`") in whole or re.fullmatch(r"`env=\w+`", cell):
            base = shlex.split(cell.strip("`"))
            continue
        arguments = base
        for change in (shlex.split(span) for span in spans(cell) if "=" in span):
            keys = {one.partition("=")[0] for one in change}
            kept = [one for one in arguments if keys.isdisjoint([one.partition("=")[0], re.split("[.=]", one)[0]])]
            arguments, changed = kept + change, changed + 1
        compose(arguments)
    assert changed


def test_every_way_of_printing_a_command_is_found():
    found = {page: [one for one in examples(page) if isinstance(one, Command)] for page in PAGES}
    printed = {page: re.findall(r"^saferl \S+=", file.read_text("utf-8"), re.MULTILINE) for page, file in PAGES.items()}
    assert all(len(found[page]) >= len(printed[page]) for page in PAGES)
    assert Command("--config-dir mine spec=strict") in found["running.md"], "inline"
    assert any("verifier=reach" in one.arguments for one in found["README.md"]), "in a table"
    assert found["tutorial.md"][-1].promise == ("monitor", "unknown"), "over two lines"
    unused = [mark for mark in (*ONLY_COMPOSED, *FORMS) if not any(mark in c.text for p in PAGES for c in found[p])]
    assert unused == []


def test_the_library_needs_neither_hydra_nor_mlflow(tmp_path):
    barred = "import sys\nsys.modules.update(hydra=None, omegaconf=None, mlflow=None)\n"
    script = barred + "".join(example.text for example in examples("library.md"))
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert (lines[0], lines[-1]) == ("1.0 accepted proved", "violated False")
    assert [file.name for file in tmp_path.iterdir()] == ["trajectories.png"]
