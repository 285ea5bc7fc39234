"""Risk, the verifiers of fitted models and repair, through the real command."""

import json

import numpy as np
import pandas as pd
import pytest

from saferl.agents.factory import make_agent
from saferl.core.errors import SafeRLError
from saferl.runner import cli
from saferl.runner.config.composition import compose
from saferl.runner.output import folder
from saferl.verify.fitted.settings import FittedCrownSettings, FittedSmtSettings
from saferl.verify.settings import SmtSettings


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(folder, "_write_figure", lambda draw, path: path.touch())


@pytest.mark.parametrize(
    ("arguments", "verifier", "risk"),
    [
        (["verifier=smt"], SmtSettings(), None),
        (
            ["verifier=smt", "verifier.dynamics=fitted", "verifier.horizon=10"],
            FittedSmtSettings(horizon=10),
            "logistic",
        ),
        (["env=point_goal", "verifier=smt", "verifier.dynamics=model"], SmtSettings(), None),
        (["env=point_goal", "verifier=crown", "risk=bins"], FittedCrownSettings(), "bins"),
    ],
)
def test_dynamics_and_risk_follow_from_the_other_choices(arguments, verifier, risk):
    choices = compose(arguments).choices
    assert choices["verifier"].settings == verifier
    assert (choices["risk"].kind if "risk" in choices else None) == risk


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["verifier=smt", "verifier.p0=0.2"], "belongs to verifier.dynamics=fitted"),
        (["env=point_goal", "verifier=smt", "verifier.splits=3"], "belongs to verifier.dynamics=model"),
        (["verifier=sampling", "verifier.dynamics=fitted"], "verifier=smt, verifier=crown"),
        (["verifier=crown", "verifier.dynamics=fited"], "model or fitted"),
        (["risk.horizon=5"], "risk=bins, risk=logistic"),
    ],
)
def test_keys_of_other_choices_are_refused(arguments, words):
    with pytest.raises(SafeRLError, match=words):
        compose(arguments)


def test_markov_works_on_logs_and_its_failure_is_no_violation(saferl, tmp_path):
    walks = np.cumsum(np.random.default_rng(0).normal(size=(40, 50)), axis=1)
    rows = {"episode": np.repeat(np.arange(40), 50), "x": walks.ravel(), "cost": walks.ravel() > 5}
    pd.DataFrame(rows).astype(float).to_csv(tmp_path / "log.csv", index=False)
    logs = ["env=logs", "env.path=log.csv", "tracking.enabled=false", "hydra.run.dir=out", "spec.formula=G(cost < 2)"]
    assert cli.main([*logs, "verifier=markov", "risk.horizon=3", "fail_on=violated"]) == 0
    summary = json.loads((tmp_path / "out/verifier/markov.json").read_text())
    assert (summary["verdict"], summary["risk_of"]) == ("fails_on_fit", "a cost within 3 steps")
    assert {"nodes.csv", "edges.csv", "graph.png"} <= {file.name for file in (tmp_path / "out/verifier").iterdir()}


def test_holding_on_a_fit_does_not_pass_for_a_proof(saferl):
    fitted = ["verifier=smt", "verifier.dynamics=fitted", "verifier.center=[0,0,0,0]", "verifier.radius=0"]
    run = saferl("agent=random", "spec.formula=G(theta < 0.2)", *fitted, "risk.horizon=3", "fail_on=unknown")
    assert run.summary["stages"]["verifier"]["verdict"] == "holds_on_fit"
    assert (run.exit_status, "verifier is holds_on_fit" in run.err) == (3, True)


def test_agents_are_monitored_side_by_side(saferl):
    run = saferl("monitor.compare=[random]")
    table = pd.read_csv(run.folder / "monitor/agents.csv")
    assert table["satisfaction_rate"][0] == 1 > table["satisfaction_rate"][1]
    assert {"monitor/agents.png", "monitor/return_cost.png"} <= set(run.summary["stages"]["monitor"]["files"])


def test_a_safe_agent_is_not_retrained(saferl, no_figures):
    run = saferl("repair=penalty")
    assert run.summary["stages"]["repair"]["metrics"]["rounds"] == 0


def test_repair_makes_cartpole_safer_and_keeps_the_original(saferl, no_figures, cartpole, tmp_path):
    weak = ["agent=ppo", "agent.steps=256", "agent.envs=4", "agent.learning_rate=0.003", "agent.deterministic=false"]
    weak += [
        "agent.hidden=[16]",
        "agent.batch_size=256",
        "agent.n_epochs=5",
        "env.max_steps=50",
        "repair=penalty",
        "repair.rounds=2",
    ]
    metrics = saferl(*weak, "repair.steps=2048").summary["stages"]["repair"]["metrics"]
    assert metrics["satisfied_after_lower"] > metrics["satisfied_before_upper"]
    assert metrics["cost_ratio_upper"] < 1
    assert len(list((tmp_path / ".saferl/cache").glob("*/agent.zip"))) == 3
    assert make_agent(cartpole, tmp_path / "out/repair/agent.zip").network is not None


def test_repair_goes_on_from_an_agent_in_a_file(saferl, no_figures, cartpole, tmp_path, zoo):
    original = zoo / "ppo" / "CartPole-v1.zip"
    arguments = ["agent=file", f"agent.path={original}", "spec.params.x_max=0.04", "repair=penalty", "repair.rounds=1"]
    run = saferl(*arguments, "repair.steps=1", "repair.episodes=2")
    old, new = (
        make_agent(cartpole, path).network.layers[1].weight for path in (original, run.folder / "repair/agent.zip")
    )
    assert 0.9 < np.corrcoef(old.ravel(), new.ravel())[0, 1] < 1


@pytest.mark.extras
@pytest.mark.parametrize("choice", ["verifier=markov", "verifier=smt", "verifier=crown", "repair=penalty"])
def test_the_track_runs_on_the_real_task(saferl, tmp_path_factory, choice):
    short = ["agent=ppo", "agent.steps=200000", "env.max_steps=250", "risk.episodes=16", "monitor.counterexamples=1"]
    short += ["repair.rounds=1", "repair.steps=50000", "repair.episodes=4"] * choice.startswith("repair")
    run = saferl("env=point_goal", choice, *short, f"cache={tmp_path_factory.getbasetemp() / 'point_goal'}")
    assert run.exit_status == 0, run.err
    stage = run.summary["stages"][choice.partition("=")[0]]
    assert run.summary["stages"]["risk"]["metrics"]["base_rate"] > 0
    assert stage["scope"]["dynamics"].endswith("real")
    if choice.startswith("repair"):
        assert min(stage["metrics"]["return_before"], stage["metrics"]["return_after"]) > 1
    else:
        assert stage["metrics"]["holds_on_fit"] + stage["metrics"]["fails_on_fit"] > 0
