"""Whole runs: the folder, the closing table and the exit status."""

import csv
import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from saferl.core.counterexample import Counterexample
from saferl.core.errors import SafeRLError
from saferl.core.result import Result, Scope, Verdict

RUN_PY = Path(__file__).resolve().parents[2] / "run.py"


def test_a_run_writes_the_documented_folder(saferl):
    run = saferl("agent=random", "env.max_steps=200", "spec.extra.centred=G(abs(obs[0]) < 1)")
    assert run.exit_status == 0
    summary = run.summary
    assert (summary["format"], summary["status"], list(summary["stages"])) == (1, "finished", ["agent", "monitor"])
    monitor = summary["stages"]["monitor"]
    assert (monitor["verdict"], monitor["metrics"]["episodes"]) == ("violated", 4)
    assert len(pd.read_csv(run.folder / "episodes.csv")) == 4
    assert all((run.folder / name).exists() for name in monitor["files"])
    assert Counterexample.load(run.folder / "monitor/counterexamples/00.json").violation_step > 0
    assert "data:image/png;base64," in (run.folder / "report.html").read_text()
    assert "violated" in run.out
    assert "Scope: from the start distribution" in run.out
    assert "out/report.html" in run.out


@pytest.mark.parametrize("verifier", ["sampling", "smt"])
def test_the_verifiers_are_wired_in(saferl, verifier):
    falling = ["verifier.center=[0,0,0.2,1]", "verifier.resolution=5", "verifier.horizon=2", "verifier.timeout=20"]
    run = saferl(f"verifier={verifier}", *falling)
    assert run.exit_status == 0, run.err
    assert run.summary["stages"]["verifier"]["verdict"] == "violated"


def test_an_environment_without_a_requirement_gets_no_verdict(saferl):
    gym = ["env=gym", "env.id=Acrobot-v1", "agent=random"]
    monitor = saferl(*gym).summary["stages"]["monitor"]
    assert monitor["verdict"] is None
    assert "No spec.formula was given" in monitor["assumptions"][0]
    assert "needs a requirement" in saferl(*gym, "verifier=smt").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["spec.formula=G(thetta < 1)"], "theta"),
        (["disturbance.push.y=1"], "no component 'y'"),
        (["verifier=smt", "verifier.center=[0,0]"], "verifier.center"),
        (["verifier=sampling", "verifier.compare=[absent.zip]"], "absent.zip"),
    ],
)
def test_what_cannot_work_is_refused_before_training(saferl, monkeypatch, arguments, message):
    monkeypatch.setattr("saferl.runner.agent.obtain.obtain_agent", lambda *_, **__: pytest.fail("trained"))
    run = saferl("agent=dqn", *arguments)
    assert (run.exit_status, run.summary["status"], run.summary["stages"]) == (2, "failed", {})
    assert message in run.err
    assert "Traceback" not in run.err


def test_paths_are_relative_to_where_the_user_stands(saferl, stage):
    stage(lambda: Result("ran"))
    Path("mine.py").write_text("def act(observation):\n    return 0\n")
    assert saferl("agent=python", "agent.target=mine.py:act", "hydra.job.chdir=true").exit_status == 0


def test_users_text_stays_text(saferl, stage):
    table = pd.DataFrame({"=name": ["=1+1", "-x", "plain"], "value": [-1.0, 2.0, 3.0]})
    nasty = "<script>alert(1)</script> [/bold]"
    metrics = {"a": math.inf, "b": math.nan, nasty: 1.5}
    stage(
        lambda: Result(nasty, Verdict.UNKNOWN, Scope(nasty, "1 step"), metrics, {}, {"t": table}, {}, {}, (), [nasty])
    )
    run = saferl("verifier=smt")
    assert run.summary["stages"]["verifier"]["metrics"] == {"a": None, "b": None, nasty: 1.5}
    page = (run.folder / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert nasty in run.out
    rows = list(csv.reader((run.folder / "verifier/t.csv").read_text().splitlines()))
    assert rows == [["'=name", "value"], ["'=1+1", "-1.0"], ["'-x", "2.0"], ["plain", "3.0"]]


def test_a_reused_folder_keeps_nothing_of_the_earlier_verdict(saferl, stage):
    stage(lambda: Result("ran", files={"old.txt": Path.touch}))
    assert (saferl("verifier=smt").folder / "verifier/old.txt").exists()
    Path("out/notes.txt").touch()
    assert not (saferl().folder / "verifier/old.txt").exists()
    assert Path("out/notes.txt").exists()


@pytest.mark.parametrize(
    ("fail_on", "monitor", "verifier", "exit_status"),
    [
        ("none", "violated", "violated", 0),
        ("violated", "unknown", "unknown", 0),
        ("violated", "violated", "proved", 3),
        ("violated", "unknown", "rejected", 3),
        ("unknown", "unknown", "proved", 0),
        ("unknown", "unknown", "unknown", 3),
        ("unknown", "violated", "accepted", 3),
        ("unknown", "unknown", None, 3),
    ],
)
def test_fail_on(saferl, stage, fail_on, monitor, verifier, exit_status):
    stage(lambda: Result("", verifier and Verdict(verifier)), Result("", Verdict(monitor)))
    run = saferl("verifier=smt", f"fail_on={fail_on}")
    assert (run.exit_status, run.summary["status"]) == (exit_status, "finished")
    assert (f"fail_on={fail_on}:" in run.err) == bool(exit_status)


def refuse():
    raise SafeRLError("no")


@pytest.mark.parametrize(
    ("end", "status", "in_mlflow", "exit_status", "kept"),
    [
        (lambda: 1 / 0, "failed", "FAILED", 1, ["agent"]),
        (refuse, "failed", "FAILED", 2, ["agent"]),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "interrupted", "KILLED", 130, ["agent"]),
        (lambda: Result("so far", interrupted=True), "interrupted", "KILLED", 130, ["agent", "verifier"]),
    ],
)
def test_a_run_that_ends_early_says_so_and_keeps_its_stages(
    saferl, stage, store, end, status, in_mlflow, exit_status, kept
):
    client, tracked = store
    stage(end)
    run = saferl("verifier=smt", *tracked)
    assert (run.exit_status, run.summary["status"], list(run.summary["stages"])) == (exit_status, status, kept)
    logged = client.get_run(run.summary["mlflow_run_id"])
    assert logged.info.status == in_mlflow
    assert "agent/seconds" in logged.data.metrics
    assert "The run did not finish" in (run.folder / "report.html").read_text()


def test_a_sweep_shows_every_failure_and_goes_on(saferl, stage):
    ends = iter([lambda: sys.exit("first"), lambda: {}["second"], lambda: Result("ran", Verdict.PROVED)])
    stage(lambda: next(ends)())
    run = saferl("-m", "verifier=smt", "spec.formula=G[0,5](x < 1),G(max(x, 0) < 2),G(x < 3)")
    summaries = [json.loads(Path(f"sweep/{job}/summary.json").read_text()) for job in range(3)]
    assert [one["status"] for one in summaries] == ["failed", "failed", "finished"]
    assert [one["formula"] for one in summaries] == ["G[0,5](x < 1)", "G(max(x, 0) < 2)", "G(x < 3)"]
    assert run.exit_status == 1
    assert all(word in run.out for word in ("SystemExit", "KeyError", "verifier: proved"))
    assert "Traceback" in Path("sweep/1/run.log").read_text()


def test_an_interrupt_stops_a_sweep(saferl, stage):
    stage(lambda: Result("so far", interrupted=True))
    assert saferl("-m", "verifier=smt", "seed=0,1").exit_status == 130
    assert [path.parent.name for path in Path("sweep").glob("*/summary.json")] == ["0"]


@pytest.mark.parametrize(("argument", "exit_status", "text"), [("--help", 0, "Examples:"), ("sed=1", 2, "'seed'")])
def test_help_and_typos_import_nothing_heavy(tmp_path, argument, exit_status, text):
    command = [sys.executable, "-X", "importtime", RUN_PY, argument]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == exit_status
    assert text in done.stdout + done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "saferl.runner.cli" in imported
    assert not imported & {"numpy", "torch", "mlflow", "gymnasium"}
