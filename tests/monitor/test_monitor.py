import io
import itertools

import gymnasium as gym
import numpy as np
import pytest

from saferl.core.binomial import clopper_pearson
from saferl.core.errors import SafeRLError
from saferl.core.policy import Policy
from saferl.core.result import Scope, Verdict
from saferl.core.shield import Shield
from saferl.core.trace_file import load_traces
from saferl.core.traces import Traces
from saferl.envs.environment import Environment
from saferl.monitor import findings
from saferl.monitor.monitor import monitor, monitor_traces
from saferl.monitor.quantities import quantities
from saferl.monitor.settings import MonitorSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.replay import replay
from saferl.rollout.settings import Disturbance
from saferl.spec.parser import parse
from saferl.spec.settings import SpecSettings
from saferl.spec.spec import make_spec

SCOPE = Scope("the log", "as recorded")
SETTINGS = MonitorSettings(episodes=600, max_traces=50)


class Balance(Policy):
    thread_safe = True

    def act(self, observations, memory, draws):
        return (3 * observations[:, 2] + observations[:, 3] > 0).astype(np.int64), memory


@pytest.fixture(scope="module")
def loop(cartpole):
    return Loop(cartpole, Balance(), Disturbance(action=0.25))


@pytest.fixture(scope="module")
def spec(cartpole):
    return make_spec(
        SpecSettings("G(abs(theta) <= c)", {"c": 0.12}, {"long": "total(reward) >= 500"}), cartpole.signals
    )


@pytest.fixture(scope="module")
def result(loop, spec):
    return monitor(loop, spec, SETTINGS, seed=3, workers=1)


@pytest.fixture(scope="module")
def episodes(loop):
    traces = rollout(loop, SETTINGS.episodes, seed=3, stage="monitor", workers=1)
    return [traces.episode(index) for index in range(len(traces))]


def test_metrics_match_a_direct_count(result, episodes):
    outside = [np.abs(episode["theta"]) > 0.12 for episode in episodes]
    firsts = [mask.argmax() for mask in outside if mask.any()]
    returns = np.array([episode["reward"][1:].sum() for episode in episodes])
    assert SETTINGS.max_traces < len(firsts) < 550
    lower, upper = map(float, clopper_pearson(600 - len(firsts), 600))
    wanted = {
        "episodes": 600,
        "satisfaction_rate": 1 - len(firsts) / 600,
        "satisfaction_lower": lower,
        "satisfaction_upper": upper,
        "episode_violation_rate": len(firsts) / 600,
        "step_violation_rate": np.concatenate(outside).mean(),
        "first_violation_mean": np.mean(firsts),
        "first_violation_min": min(firsts),
        "robustness_mean": np.mean([0.12 - np.abs(episode["theta"]).max() for episode in episodes]),
        "return_mean": returns.mean(),
        "cost_mean": np.mean([episode["cost"][1:].sum() for episode in episodes]),
        "long/satisfaction_rate": np.mean(returns >= 500),
    }
    assert {key: result.metrics[key] for key in wanted} == pytest.approx(wanted)
    table = result.tables["episodes"]
    assert table["violation_step"].dropna().tolist() == firsts
    assert table["return"].tolist() == returns.tolist()


def test_counterexamples_replay(result, loop, spec):
    assert result.verdict is Verdict.VIOLATED
    steps = [spec.formula.evaluate(replay(loop, one)).violation_step[0] for one in result.counterexamples]
    assert steps == result.tables["episodes"]["violation_step"].dropna().tolist()[: SETTINGS.counterexamples]
    violating = result.tables["episodes"].dropna(subset="violation_step")["episode"].tolist()
    assert [one.trace.episodes[0] for one in result.counterexamples] == violating[: len(steps)]


def test_the_first_violating_traces_are_saved_and_the_cap_is_stated(result, episodes, tmp_path):
    result.files["traces.parquet"](tmp_path / "traces.parquet")
    saved, table = load_traces(tmp_path / "traces.parquet"), result.tables["episodes"]
    assert saved.episodes.tolist() == table["episode"][~table["satisfied"]].tolist()[:50]
    np.testing.assert_equal(saved.episode(49), episodes[saved.episodes[49]])
    assert any("50 of 600" in line for line in result.assumptions)


def test_saved_traces_are_also_capped_in_size(loop, spec, monkeypatch, tmp_path):
    monkeypatch.setattr(findings, "MAX_TRACE_BYTES", 1)
    monitor(loop, spec, MonitorSettings(episodes=5), workers=1).files["traces.parquet"](tmp_path / "traces.parquet")
    assert len(load_traces(tmp_path / "traces.parquet")) == 1


def test_workers_change_nothing(result, loop, spec):
    assert monitor(loop, spec, SETTINGS, seed=3, workers=2).tables["episodes"].equals(result.tables["episodes"])


def test_no_violation_is_no_proof(loop):
    result = monitor(loop, make_spec("G(abs(x) < 100)"), MonitorSettings(episodes=20, max_traces=0), workers=1)
    assert (result.verdict, result.counterexamples, result.files) == (Verdict.UNKNOWN, [], {})
    assert "proves nothing" in result.summary
    assert "83.15% to 100.00%" in result.summary
    assert "first_violation_mean" not in result.metrics


def test_a_violation_in_the_real_environment_counts_even_if_it_does_not_come_again():
    rewards = itertools.repeat(1.0)
    env = Environment(
        lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1", max_episode_steps=1), lambda _: next(rewards))
    )
    # The environment's probes come first, so that they use up no violation.
    assert not env.shares_state
    rewards = itertools.chain([-1.0] * 2, itertools.repeat(1.0))
    result = monitor(Loop(env, Balance()), make_spec("G(reward > 0)"), MonitorSettings(episodes=4), workers=1)
    assert (result.verdict, result.metrics["violations"], result.counterexamples) == (Verdict.VIOLATED, 2, [])
    assert "came again" in result.summary
    assert "cost_mean" not in result.metrics


class FlipsEveryFourthStep(Shield):
    name = fingerprint = "flips"

    def start(self, state):
        return np.ones(state.shape[1], np.int64)

    def advance(self, memory, actions, state, signals):
        return memory + 1

    def correct(self, memory, state, actions):
        return np.where(memory % 4 == 0, 1 - actions, actions)


def test_interventions_are_counted_under_a_shield(cartpole, spec, result):
    shield = FlipsEveryFourthStep()
    shield.made_for = cartpole.fingerprint
    shielded = monitor(Loop(cartpole, Balance(), shield=shield), spec, MonitorSettings(episodes=9), workers=1)
    steps = shielded.tables["episodes"]["steps"]
    assert shielded.metrics["intervention_rate"] == (steps // 4).sum() / steps.sum()
    assert "intervention_rate" not in result.metrics


def test_an_unknown_signal_is_refused_before_any_episode(loop):
    with pytest.raises(SafeRLError, match="Did you mean 'theta'"):
        monitor(loop, make_spec("G(thetta < 1)"))


def test_the_rate_leaves_out_inconclusive_records():
    traces = Traces.from_episodes([{"x": [0, 9]}, *[{"x": [0, 0]}] * 9], finished=False)
    result = monitor_traces(traces, make_spec("F(x > 5)"), SCOPE)
    assert (result.metrics["satisfaction_rate"], result.metrics["undecided"]) == (1, 9)
    assert result.summary.startswith("1 of 1 decided episodes satisfy the spec, and 9 more are inconclusive")
    unknown = monitor_traces(traces, make_spec("G(x < 10)"), SCOPE)
    assert "satisfaction_rate" not in unknown.metrics
    assert "undecided" in [text.get_text() for text in unknown.figures["rates"]().axes[0].texts]


def test_unfinished_records_widen_the_interval():
    traces = Traces.from_episodes([{"x": [0, 2]}, *[{"x": [0, 0]}] * 9], finished=False)
    result = monitor_traces(traces, make_spec("G(x < 1)"), SCOPE)
    assert result.verdict is Verdict.VIOLATED
    assert (result.metrics["undecided"], result.metrics["satisfaction_lower"]) == (9, 0)
    assert result.metrics["satisfaction_upper"] == clopper_pearson(9, 10)[1]
    assert monitor_traces(traces, make_spec("F(x > 5)"), SCOPE).verdict is Verdict.UNKNOWN


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("G(abs(x) <= 2 & y > -1) & F(0.5 >= y)", {"x": {-2, 2}, "y": {-1, 0.5}}),
        ("G(abs(x - 3) < 1 | flag)", {"x": {2, 4}, "flag": set()}),
        ("total(cost) <= 25", {"total(cost) <= 25": {25}}),
        ("G(x < y)", {"margin of x < y": {0}}),
    ],
)
def test_bounds_come_from_the_atoms(text, wanted):
    assert {quantity.label: quantity.bounds for quantity in quantities(parse(text).graph)} == wanted


def test_trajectories_are_drawn_against_the_bounds(result):
    lines = result.figures["trajectories"]().axes[0].lines
    assert {line.get_ydata()[0] for line in lines if line.get_linestyle() == "--"} == {-0.12, 0.12}
    marks = next(line for line in lines if line.get_marker() == "x").get_ydata()
    assert len(marks) == findings.SHOWN
    assert np.all(np.abs(marks) > 0.12)


@pytest.mark.parametrize("text", ["G true", "G('$\\a$' < 1) & X X true"])
def test_figures_take_infinite_robustness_and_any_name(text):
    traces = Traces.from_episodes([{"$\\a$": [0, 2, 0]}, {"$\\a$": [0]}, {"$\\a$": [0, 0, 0]}])
    result = monitor_traces(traces, make_spec(text), SCOPE)
    assert "robustness_mean" not in result.metrics
    for draw in result.figures.values():
        draw().savefig(image := io.BytesIO(), dpi=30)
        assert image.getvalue().startswith(b"\x89PNG")
