import json
import subprocess
import sys

import pytest

from saferl.runner import cli
from tests.runner.conftest import Finished
from tests.stress import simulations

PUSHED = ["env=cartpole", 'spec.formula="G(abs(theta) < 0.07)"']


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    """As `saferl`, for simulations, which have neither a heuristic nor `env.max_steps`."""
    monkeypatch.chdir(tmp_path)
    small = ["hydra.run.dir=out", "monitor.episodes=4", "workers=1", "tracking.enabled=false"]
    return lambda *arguments: Finished(cli.main([*small, *arguments]), *capsys.readouterr(), tmp_path / "out")


def test_a_failure_under_the_suggested_disturbances_replays_in_another_process(saferl, tmp_path):
    run = saferl(*PUSHED, "stress=cem", "stress.episodes=1000", "stress.baseline=10")
    stage = run.summary["stages"]["stress"]
    assert (stage["verdict"], stage["metrics"]["episodes"]) == ("violated", 1000)
    assert "suggested" in stage["summary"]
    assert run.summary["stages"]["monitor"]["scope"]["disturbances"] == "none"
    assert {"stress/failures.png", "stress/likelihood.png", "stress/failures.csv"} <= set(stage["files"])
    same = [*PUSHED, "agent=heuristic", "env.max_steps=30", "monitor.episodes=1"]
    again = ["stress=replay", "stress.path=out/stress/counterexamples/00.json", "hydra.run.dir=again"]
    subprocess.run([sys.executable, "-m", "saferl", *same, *again, "tracking.enabled=false"], check=True)
    replayed = json.loads((tmp_path / "again" / "summary.json").read_text())["stages"]["stress"]
    assert (replayed["verdict"], replayed["metrics"]["exact"]) == ("violated", 1)
    assert replayed["metrics"]["best_log_likelihood"] == stage["metrics"]["best_log_likelihood"]


def test_a_users_simulator_goes_through_stress_and_rare(simulate):
    env = ["env=simulator", f"env.target={simulations.__file__}:TwoSided", "env.kwargs={above:12,below:12}"]
    run = simulate(*env, "stress=mcts", "stress.episodes=3000", "stress.top_k=22", "smc=rare", "smc.max_episodes=20000")
    stages = run.summary["stages"]
    assert len(list((run.folder / "stress" / "counterexamples").iterdir())) == stages["stress"]["metrics"]["kept"] == 22
    assert stages["smc"]["metrics"]["estimate"] == pytest.approx(simulations.walk_probability(12, 12), rel=0.15)
    assert "asymptotic" in stages["smc"]["summary"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["env=walk1d", "env.form=black", "stress=cem"], "needs a grey box"),
        (["env=walk1d", "stress=cem", "stress.alpha=1"], "It belongs to: stress=mcts, stress=qlearning"),
        (["env=walk1d", "stress=mcs", "stress.episodes=0"], "stress.episodes must be"),
        (["env=collision", "stress=qlearning", "stress.state_divs=100"], "Lower stress.state_divs"),
        (["env=walk1d", "stress=replay"], "stress.path is required"),
        (["env=remote"], "env.command is required"),
        (["env=remote", "env.command=./no-such-server"], "cannot be started"),
    ],
)
def test_refusals_come_before_any_stage(simulate, arguments, message):
    run = simulate(*arguments)
    assert message in run.summary["error"]
    assert not run.summary["stages"]
