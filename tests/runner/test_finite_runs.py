import pytest
from PIL import Image

from saferl.runner.output.record import ExitStatus

QUICK = ["agent=q_learning", "agent.episodes=64"]


def metrics(run, stage):
    assert run.exit_status == 0, run.err
    return run.summary["stages"][stage]["metrics"]


def test_the_comparison_with_a_proof(saferl):
    run = saferl("experiment=shield_comparison", *QUICK, "verifier=exact")
    assert metrics(run, "shield")["winning_states"] == 400_693
    assert metrics(run, "agent")["training_violations"] == 0
    assert 0 < metrics(run, "monitor")["intervention_rate"] < 1
    assert metrics(run, "verifier")["proved"] == 1
    compared = metrics(run, "comparison")
    assert compared["shielded/training/caught_rate"] == 0 < compared["unshielded/training/caught_rate"]
    with Image.open(run.folder / "comparison" / "episode.gif") as animation:
        assert animation.n_frames > 2
    assert (run.folder / "shield" / "shield.npz").is_file()
    assert "data:image/gif" in (run.folder / "report.html").read_text()


def test_a_shield_only_after_training(saferl):
    run = saferl("env=watertank", *QUICK, "shield=game", "shield.train=false")
    assert metrics(run, "shield")["winning_states"] == 585
    assert metrics(run, "agent")["training_violations"] > 0
    assert metrics(run, "monitor")["satisfaction_rate"] == 1


def test_an_unrealizable_map_stops_before_training(saferl, tmp_path):
    (tmp_path / "hall.txt").write_text("S...<")
    run = saferl("env=gridworld", "env.map=hall.txt", *QUICK, "shield=game")
    assert run.exit_status == ExitStatus.REFUSED
    assert "unrealizable" in run.err
    assert "\nA . * * <\n" in run.err
    assert not run.summary["stages"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["env=gridworld", "agent=random", "comparison=shield"], "needs a shield and an agent that is trained"),
        (["env=cartpole", "verifier=exact"], "needs a finite model"),
    ],
)
def test_unsupported_combinations_are_refused(saferl, arguments, message):
    run = saferl(*arguments)
    assert run.exit_status == ExitStatus.REFUSED
    assert message in run.summary["error"]
