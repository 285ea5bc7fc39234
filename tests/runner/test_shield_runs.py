import pytest

from saferl.runner.output.record import ExitStatus


@pytest.mark.parametrize("shield", ["game", "predictive"])
def test_later_stages_run_the_shielded_loop(saferl, shield):
    arguments = ["env=mountaincar", "spec.params.wall=-0.65", "agent=python", "agent.target=left.py:act"]
    (saferl("env=mountaincar").folder.parent / "left.py").write_text(
        "def act(seen): return 0\ndef back(seen): return 2 if seen[1] < 0 else 1"
    )
    backup = ["shield.backup=python:left.py:back"] * (shield == "predictive")
    assert saferl(*arguments).summary["stages"]["monitor"]["metrics"]["satisfaction_rate"] < 1
    run = saferl(*arguments, f"shield={shield}", *backup, "smc=fixed", "smc.episodes=16")
    assert run.exit_status == 0, run.err
    stages = run.summary["stages"]
    assert stages["monitor"]["metrics"]["intervention_rate"] > 0
    assert (stages["monitor"]["metrics"]["satisfaction_rate"], stages["smc"]["metrics"]["estimate"]) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *((["env=cartpole", "shield=game", f"verifier={name}"], "shielded loop") for name in ("smt", "crown", "reach")),
        (["env=cartpole", "shield=game", "disturbance=actuator"], "after the shield"),
        (["env=cartpole", "shield=game", "spec.params.theta_max=0.01"], "No shield was found"),
        (["env=gym", "env.id=CartPole-v1", 'spec.formula="G(obs[0] < 1)"', "shield=game"], "env.model"),
        (["env=cartpole", "shield=predictive", "shield.backup=missing.zip"], "shield.backup"),
    ],
)
def test_a_run_stops_before_training(saferl, arguments, message):
    run = saferl("agent=dqn", *arguments)
    assert run.exit_status == ExitStatus.REFUSED
    assert message in run.summary["error"]
    assert not run.summary["stages"]
