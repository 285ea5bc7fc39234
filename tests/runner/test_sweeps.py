"""Sweeps: the parent run, its tables, what is reused, and going on after a stop."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from saferl.core.result import Curve, Result, Verdict
from saferl.runner.cli import main
from saferl.runner.options import OPTIONS, Option
from saferl.runner.output.saved import load_jobs, load_record
from saferl.runner.sweep import plots
from saferl.runner.sweep.tables import arm_means
from saferl.verify.settings import SmtSettings


@pytest.fixture
def verifier(stage, monkeypatch):
    """Makes `verifier=smt` the given function of the context and the settings, and drops the monitor."""
    stage(None)
    return lambda run: monkeypatch.setitem(OPTIONS["verifier"], "smt", Option(SmtSettings, run=run))


def by_formula(context, settings):
    if settings.horizon == 13:
        raise ZeroDivisionError("unlucky")
    return Result("ran", Verdict.PROVED, metrics={"proved": settings.horizon * 10 + context.seed**2})


def children(client, folder):
    parent = client.get_run(load_record(Path(folder)).mlflow_run_id)
    query = f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    return parent, client.search_runs([parent.info.experiment_id], query)


def test_a_sweep_is_one_parent_with_tables_that_can_be_made_again(saferl, verifier, store):
    client, tracked = store
    verifier(by_formula)
    run = saferl("-m", "verifier=smt", "verifier.horizon=2,13,0", "seed=0,1,2", *tracked)
    assert run.exit_status == 1
    parent, runs = children(client, "sweep")
    assert sorted(one.info.status for one in runs) == ["FAILED"] * 6 + ["FINISHED"] * 3
    causes = {one.info.run_name: one.data.tags.get("saferl.error") for one in runs}
    assert "unlucky" in causes["verifier.horizon=13 seed=1"]
    assert "between 1 and" in causes["verifier.horizon=0 seed=2"]
    assert (parent.data.metrics["sweep/failed"], parent.data.params["env"]) == (6, "cartpole")
    assert "seed" not in parent.data.params
    uploaded = {Path(one.path).name for one in client.list_artifacts(parent.info.run_id, "sweep")}
    assert uploaded >= {"jobs.csv", "arms.csv", "arms.tex", "verifier_proved.png", "verifier_proved.pdf"}

    assert pd.read_csv("sweep/sweep/jobs.csv")["status"].tolist() == ["finished"] * 3 + ["failed"] * 6
    arm = pd.read_csv("sweep/sweep/arms.csv").set_index("metric").loc["verifier/proved"]
    interval = stats.ttest_1samp([20, 21, 24], 0).confidence_interval()
    assert arm[["mean", "lower", "upper", "n"]].tolist() == pytest.approx([65 / 3, *interval, 3])
    latex = Path("sweep/sweep/arms.tex").read_text()
    assert r"2 & $21.67$ & $[16.5, 26.84]$ & 3 \\" in latex

    shutil.rmtree("sweep/sweep")
    Path("sweep/report.html").unlink()
    verifier(lambda *_: pytest.fail("ran again"))
    assert main(["--report", "sweep"]) == 0
    assert Path("sweep/sweep/arms.tex").read_text() == latex
    assert "unlucky" in Path("sweep/report.html").read_text()


def test_a_recipe_sweeps_and_its_values_can_be_replaced(saferl, verifier, monkeypatch):
    monkeypatch.setattr("saferl.runner.sweep.tables.HEADLINES", ())
    verifier(by_formula)
    assert saferl("experiment=horizons", "verifier.horizon=3,4").exit_status == 0
    assert pd.read_csv("sweep/sweep/jobs.csv")["verifier/proved"].tolist() == [30, 40]
    for recipe, axis in (("radii", "verifier.radius"), ("thresholds", "spec.params.theta_max")):
        assert saferl(f"experiment={recipe}").exit_status == 0
        assert pd.read_csv("sweep/sweep/jobs.csv")[axis].nunique() == 4


def test_neither_a_repeated_seed_nor_equal_results_narrow_an_interval(saferl, verifier, monkeypatch):
    monkeypatch.setattr("saferl.runner.sweep.tables.HEADLINES", ())
    verifier(lambda context, settings: Result("ran", metrics={"varied": context.seed, "equal": 1}))
    saferl("-m", "verifier=smt", "seed=0,1,1")
    arms = pd.read_csv("sweep/sweep/arms.csv").set_index("metric")
    interval = stats.ttest_1samp([0, 1], 0).confidence_interval()
    assert arms.loc["verifier/varied", ["lower", "upper", "n"]].tolist() == pytest.approx([*interval, 2])
    assert arms.loc["verifier/equal", ["mean", "lower", "upper"]].isna().tolist() == [False, True, True]


def test_plots_put_each_mean_in_its_place(saferl, verifier, monkeypatch):
    monkeypatch.setattr("saferl.runner.sweep.tables.HEADLINES", ())
    verifier(by_formula)
    saferl("-m", "verifier=smt", "verifier.horizon=10,2", "seed=0,3", "tracking.run_name=<b>$x_$")
    jobs = load_jobs(load_record(Path("sweep")))
    axes = ["verifier.horizon", "seed"]
    line = plots.metric(arm_means(jobs, axes[:1]), axes[:1], "verifier/proved").axes[0].lines[0]
    assert line.get_xydata().tolist() == [[2, 24.5], [10, 104.5]]
    cells = plots.metric(arm_means(jobs, axes), axes, "verifier/proved").axes[0].collections[0]
    assert cells.get_array().tolist() == [[20, 100], [29, 109]]


def test_learning_curves_count_each_training_once(saferl, stage, monkeypatch):
    monkeypatch.setattr("saferl.runner.sweep.tables.HEADLINES", ())
    stage(lambda: Result("ran"))

    def train(context, settings):
        steps = np.arange(5 + context.seed)
        return Result("trained", curves={"return": Curve(steps, steps + 2.0 * context.seed)})

    monkeypatch.setitem(OPTIONS["agent"], "heuristic", Option(OPTIONS["agent"]["heuristic"].settings, run=train))
    saferl("-m", "verifier=smt", "verifier.horizon=1,2", "seed=0,1")
    assert Path("sweep/sweep/curve_return.pdf").read_bytes().startswith(b"%PDF")
    panel = plots.learning_curves(load_jobs(load_record(Path("sweep"))), ["verifier.horizon"])["curve/return"]().axes[0]
    (line,) = panel.lines
    assert (line.get_label(), line.get_xydata()[-1].tolist()) == ("(2 seeds)", [4, 5])
    assert panel.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(5 + stats.t.ppf(0.975, 1))


def test_users_text_stays_text_in_a_sweep(saferl, verifier):
    verifier(by_formula)
    assert saferl("-m", "verifier=smt", "cache='<script>$a_$%',b").exit_status == 0
    assert "<script" not in Path("sweep/report.html").read_text()
    assert r"\textless{}script\textgreater{}\$a\_\$\% &" in Path("sweep/sweep/arms.tex").read_text()


def test_a_stopped_sweep_goes_on_unless_the_agent_changed(saferl, verifier, monkeypatch):
    monkeypatch.setattr("saferl.runner.sweep.tables.HEADLINES", ())
    ran, stops = [], [False, False, True, False, True]

    def run(context, settings):
        ran.append(context.seed)
        return Result("ran", interrupted=bool(stops and stops.pop()))

    verifier(run)
    Path("mine.py").write_text("def act(observation):\n    return 0\n")
    command = ["-m", "verifier=smt", "seed=0,1,2", "agent=python", "agent.target=mine.py:act", "tracking.enabled=false"]
    assert [main(command), main(command)] == [130, 130]
    assert ran == [0, 0, 1]
    stops[:] = [True, False]
    assert main(command) == 130
    assert ran[3:] == [1, 2]
    Path("mine.py").write_text("def act(observation):\n    return 1 \n")
    assert main(command) == 0
    assert ran[5:] == [0, 1, 2]
    assert len(list(Path("multirun").glob("*/*"))) == 1
    assert main(command) == 0
    assert ran[8:] == [0, 1, 2]


def test_jobs_share_episodes_but_judge_them_each_by_its_own_formula(saferl, monkeypatch):
    monkeypatch.setattr("saferl.runner.output.folder._write_figure", lambda draw, path: path.write_bytes(b""))
    Path("mine.py").write_text("def act(observation):\n    open('steps', 'a').write('.')\n    return 0\n")
    gym = ["env=gym", "env.id=Acrobot-v1", "env.max_steps=5", "agent=python", "agent.target=mine.py:act"]

    def steps(*arguments):
        Path("steps").write_text("")
        assert saferl(*gym, "monitor.episodes=40", *arguments).exit_status == 0
        return len(Path("steps").read_text())

    alone = steps("spec.formula=G(obs[0] < 2)")
    assert steps("-m", "spec.formula=G(obs[0] < 2),G(obs[0] < 3)") < 1.5 * alone
    assert steps("-m", "spec.formula=G(obs[0] < 2)", "seed=0,1") == 2 * alone
    steps("-m", "spec.formula=G(obs[0] < 2),G(obs[0] > 2)")
    assert pd.read_csv("sweep/sweep/jobs.csv")["monitor/satisfaction_rate"].tolist() == [1, 0]
    assert not Path("sweep/.shared").exists()


def test_a_sweep_can_be_uploaded_later_and_only_once(saferl, verifier, store, monkeypatch):
    monkeypatch.setattr("saferl.runner.sweep.tables.HEADLINES", ())
    client, tracked = store
    verifier(by_formula)
    saferl("-m", "verifier=smt", "seed=0,1")
    assert [main(["--upload", "sweep", *tracked]) for _ in range(2)] == [0, 0]
    _, runs = children(client, "sweep")
    assert sorted(one.data.metrics["verifier/proved"] for one in runs) == [100, 101]


def test_a_folder_that_lists_files_outside_itself_is_refused(saferl, stage, capsys):
    stage(lambda: Result("ran"))
    summary = saferl("verifier=smt").summary
    summary["stages"]["verifier"]["files"] = ["../secret.png"]
    Path("out/summary.json").write_text(json.dumps(summary))
    assert [main(["--upload", "out"]), main(["--report", "absent"])] == [2, 2]
    assert "outside the folder" in capsys.readouterr().err
