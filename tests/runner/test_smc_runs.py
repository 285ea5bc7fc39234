"""The `smc` group and `env=logs`, from the command line."""

import pandas as pd
import pytest
from scipy import stats

from saferl.runner import cli

LOG = "Episode;Step;X;Done\n1;0;0,5;FALSE\n1;1;1,5;TRUE\n2;0;0,5;FALSE\n2;1;0,25;TRUE\n3;0;0,5;FALSE\n"


def metrics(run):
    assert run.exit_status == 0, run.err
    return run.summary["stages"]["smc"]["metrics"]


@pytest.fixture
def on_logs(saferl):
    """In the folder that `saferl` has entered, without its settings for an agent."""

    def run(*arguments):
        return cli.main(["env=logs", "smc=fixed", "tracking.enabled=false", "hydra.run.dir=read", *arguments])

    return run


def test_a_run_stops_at_its_limit_and_goes_on_in_the_same_folder(saferl):
    settings = ["smc=sequential", "smc.epsilon=0.05", "smc.properties.return.bounds=[0,30]"]
    first = metrics(saferl(*settings, "smc.max_episodes=20"))
    assert (first["episodes"], first["converged"]) == (20, 0)
    second = saferl(*settings, "smc.resume=out")
    assert metrics(second)["converged"] == 1
    assert metrics(second)["steps"] == 30 * (metrics(second)["episodes"] - 20)
    assert pd.read_csv(second.folder / "smc" / "estimates.csv")["property"].tolist() == ["violation", "return"]
    other = saferl(*settings, "smc.resume=out", "agent=random")
    assert other.exit_status
    assert "another agent" in other.err


def test_a_rejected_test_fails_the_run_on_request(saferl):
    run = saferl("smc=test", "spec.formula=G(step < 5)", "fail_on=violated")
    assert run.summary["stages"]["smc"]["verdict"] == "rejected"
    assert run.exit_status


def test_a_spreadsheet_feeds_the_monitor_and_smc(on_logs, tmp_path):
    (tmp_path / "log.csv").write_text(LOG, encoding="utf-8-sig")
    assert on_logs("env.path=log.csv", "spec.formula=G(x < 1)") == 0
    found = pd.read_csv(tmp_path / "read" / "smc" / "estimates.csv").iloc[0]
    assert found["inconclusive"] == 1
    assert found["upper"] == pytest.approx(stats.binomtest(2, 3).proportion_ci().high)
    assert len(pd.read_csv(tmp_path / "read" / "episodes.csv")) == 3


def test_an_earlier_run_is_read_unless_it_kept_only_its_worst_episodes(saferl, on_logs, capsys):
    saferl()
    assert on_logs("env.path=out", "spec.formula=G(x < 1)") == 0
    assert on_logs("env.path=out", "spec.formula=G(x < 1)", "verifier=smt")
    assert "Leave out: verifier" in capsys.readouterr().err
    saferl("monitor.max_traces=2")
    assert on_logs("env.path=out", "spec.formula=G(x < 1)")
    assert "violating ones first" in capsys.readouterr().err
