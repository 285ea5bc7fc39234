"""Statistical model checking of loops."""

import json
import math
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from saferl.agents.factory import make_agent
from saferl.agents.settings import RandomSettings
from saferl.core.errors import SafeRLError
from saferl.core.policy import Policy
from saferl.core.result import Verdict
from saferl.core.trace_file import load_traces
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.settings import ProbabilisticSettings
from saferl.shield.synthesis import make_shield
from saferl.smc.settings import FixedSettings, PropertySettings, SequentialSettings, ThresholdSettings
from saferl.smc.smc import check_smc, smc
from saferl.spec.spec import make_spec


class Gamble(gym.Env):
    """Action 1 ends the episode at a cost. Otherwise it earns 1 a step."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0 - action, bool(action), False, {"cost": 2.0 * action}


class Reckless(Policy):
    """Stochastic and recurrent: it takes its chance only at the second step, which it must remember."""

    deterministic = False

    def __init__(self, chance, interrupt_after=math.inf):
        self.chance, self.calls_left = chance, interrupt_after

    def initial_memory(self, episodes):
        return np.zeros(episodes)

    def act(self, observations, memory, draws):
        self.calls_left -= 1
        if self.calls_left == 0:
            raise KeyboardInterrupt
        return ((memory == 1) & (draws.uniform("act")[:, 0] < self.chance)).astype(int), memory + 1


ENV = Environment(lambda: gym.wrappers.TimeLimit(Gamble(), 4), name="gamble")
SPEC = make_spec("G(cost == 0)", ENV.signals)
LOOP = Loop(ENV, Reckless(0.2))


def run(settings, loop=LOOP, spec=SPEC, **keywords):
    return smc(loop, spec, settings, **{"workers": 1} | keywords)


def saved(result, folder):
    result.files["checkpoint.json"](folder / "checkpoint.json")
    return str(folder)


def holds(result, truth, name=""):
    return result.metrics[f"{name}lower"] <= truth <= result.metrics[f"{name}upper"]


def test_the_interval_holds_the_exact_probability_on_frozen_lake():
    env = make_environment("FrozenLake-v1")
    moves = np.zeros((16, 16))
    for state, actions in env.make().unwrapped.P.items():
        for chance, target, _, _ in (outcome for outcomes in actions.values() for outcome in outcomes):
            moves[state, target] += chance / 4
    exact = 1 - np.linalg.matrix_power(moves, 100)[0, 15]
    loop = Loop(env, make_agent(env, RandomSettings()))
    result = run(SequentialSettings(), loop, make_spec("F(reward > 0)", env.signals))
    assert holds(result, exact)
    assert result.metrics["upper"] - result.metrics["lower"] <= 0.02
    assert result.metrics["converged"] == result.metrics["sound"] == 1
    assert "sequential_clopper_pearson, sound" in result.summary


def test_every_kind_of_property_has_its_exact_mean():
    def wide(**keys):
        return PropertySettings(bounds=(-2, 4), **keys)

    properties = {
        "return": (wide(gamma=0.5), 1, 1.875),
        "episode_length": (PropertySettings(), 2, 4),
        "goal": (PropertySettings(), 0, 1),
        "truncation": (PropertySettings(), 0, 1),
        "unsuccessful_termination": (PropertySettings(), 0, 0),
        "cost": (wide(), 2, 0),
        "robustness": (wide(formula="G(cost < 0.5)", kind="robustness"), -1.5, 0.5),
        "broken": (PropertySettings(formula="G(!terminated)"), 1, 0),
        "kept": (PropertySettings(formula="G(!terminated)", kind="satisfaction"), 0, 1),
        "own": (wide(function=lambda episode: episode["reward"].sum()), 1, 4),
    }
    settings = FixedSettings(episodes=300, properties={name: one[0] for name, one in properties.items()}, joint=True)
    result = run(settings)
    share = result.metrics["estimate"]
    for name, (_, if_ended, otherwise) in properties.items():
        assert result.metrics[f"{name}/estimate"] == pytest.approx(share * if_ended + (1 - share) * otherwise)
        assert holds(result, 0.2 * if_ended + 0.8 * otherwise, f"{name}/")
    assert result.tables["estimates"]["kappa"].sum() == pytest.approx(0.05)


def test_an_unsuccessful_termination_has_no_positive_return():
    settings = FixedSettings(episodes=200, properties={"unsuccessful_termination": PropertySettings()})
    assert holds(run(settings, Loop(ENV, make_agent(ENV, RandomSettings()))), 0.5, "unsuccessful_termination/")


def test_properties_stop_at_their_own_episodes_whatever_the_workers(cartpole):
    properties = {
        "episode_length": PropertySettings(epsilon=1.0),
        "worst": PropertySettings(kind="return", statistic="quantile"),
    }
    settings = SequentialSettings(epsilon=0.05, properties=properties, keep_samples=True)
    loop, spec = Loop(cartpole, make_agent(cartpole, RandomSettings())), make_spec("G(x < 0.1)", cartpole.signals)
    one, three = (run(settings, loop, spec, workers=workers) for workers in (1, 3))
    assert one.metrics == three.metrics
    metrics, samples = one.metrics, one.tables["samples"]
    assert metrics["episodes"] < metrics["episode_length/episodes"] == metrics["worst/episodes"] == len(samples)
    assert metrics["estimate"] == samples["violation"][: metrics["episodes"]].mean()
    # Exactly the first episodes by index, however long each took.
    steps = rollout(loop, len(samples), stage="smc", signals=[]).steps
    assert np.array_equal(samples["episode_length"], steps)
    assert metrics["steps"] == steps.sum()
    assert one.curves["running_upper"].values[-1] == metrics["upper"]
    assert len(one.figures["convergence"]().axes) == 4


@pytest.mark.parametrize(("threshold", "verdict"), [(0.3, Verdict.ACCEPTED), (0.1, Verdict.REJECTED)])
def test_the_test_decides(threshold, verdict):
    result = run(ThresholdSettings(threshold=threshold))
    assert result.verdict is verdict
    assert holds(result, 0.2)
    assert result.metrics["upper" if verdict is Verdict.ACCEPTED else "lower"] == threshold


def test_the_test_says_unknown_at_a_limit():
    result = run(ThresholdSettings(threshold=0.2, max_episodes=200))
    assert (result.verdict, result.metrics["converged"], result.metrics["episodes"]) == (Verdict.UNKNOWN, 0, 200)
    assert "smc.max_episodes" in result.summary


@pytest.mark.parametrize(
    "settings", [SequentialSettings(epsilon=0.04), FixedSettings(episodes=400), ThresholdSettings(threshold=0.25)]
)
def test_a_run_that_is_interrupted_and_resumed_ends_like_one_that_is_not(settings, tmp_path):
    first = run(settings, Loop(ENV, Reckless(0.2, interrupt_after=15)))
    assert first.interrupted
    assert (first.metrics["converged"], first.metrics["episodes"]) == (0, 56)
    assert holds(first, 0.2)
    assert first.tables["estimates"]["method"][0].startswith("betting")
    whole, resumed = run(settings), run(replace(settings, resume=saved(first, tmp_path)))
    assert resumed.tables["convergence"].equals(whole.tables["convergence"])
    assert resumed.metrics["steps"] == whole.metrics["steps"] - first.metrics["steps"]


def test_an_interrupt_before_any_episode_claims_nothing():
    result = run(SequentialSettings(), Loop(ENV, Reckless(0.2, interrupt_after=1)))
    assert [result.metrics[name] for name in ("lower", "upper", "episodes", "converged")] == [0, 1, 0, 0]
    assert result.figures["convergence"]().axes


def test_a_fixed_run_pays_for_stopping_early():
    unplanned = run(FixedSettings(), Loop(ENV, Reckless(0.2, interrupt_after=15)))
    planned = run(FixedSettings(max_seconds=1e-9))
    assert (unplanned.metrics["kappa"], planned.metrics["kappa"]) == pytest.approx((0.06, 0.05))
    assert (planned.metrics["converged"], planned.interrupted) == (0, False)
    assert (
        run(FixedSettings(episodes=50, max_seconds=99)).metrics["upper"]
        > run(FixedSettings(episodes=50)).metrics["upper"]
    )


def test_going_on_to_a_smaller_epsilon_uses_the_reserve_and_each_episode_once(tmp_path):
    properties = {"episode_length": PropertySettings(epsilon=0.1)}
    settings = SequentialSettings(epsilon=0.1, properties=properties, keep_samples=True)
    first = run(settings)
    second = run(replace(settings, epsilon=0.04, resume=saved(first, tmp_path)))
    assert second.metrics["converged"] == 1
    assert second.metrics["upper"] - second.metrics["lower"] <= 0.08
    assert second.tables["estimates"]["method"][0] == "betting"
    assert second.metrics["episode_length/episodes"] == first.metrics["episode_length/episodes"]
    assert second.metrics["estimate"] == run(FixedSettings(episodes=second.metrics["episodes"])).metrics["estimate"]
    assert run(replace(settings, resume=str(tmp_path))).metrics["steps"] == 0


@pytest.mark.parametrize(
    ("keywords", "changes", "message"),
    [
        ({"seed": 1}, {}, "another seed"),
        ({"subject": "other"}, {}, "another agent"),
        ({"loop": Loop(ENV, Reckless(1.0))}, {}, "another behaviour"),
        ({"loop": Loop(ENV, Reckless(0.2), Disturbance(action=1e-9))}, {}, "another disturbance"),
        ({"loop": Loop(Environment(ENV.make, identity="other"), Reckless(0.2))}, {}, "another environment"),
        ({"spec": make_spec("G(cost < 1)")}, {}, "another formula"),
        ({}, {"kappa": 0.1}, "another smc.kappa"),
        ({}, {"properties": {"goal": PropertySettings()}}, "another set of properties"),
    ],
)
def test_a_resume_of_something_else_is_refused(tmp_path, keywords, changes, message):
    settings = SequentialSettings(max_episodes=20)
    folder = saved(run(settings), tmp_path)
    with pytest.raises(SafeRLError, match=message):
        run(replace(settings, resume=folder, **changes), **keywords)


def test_a_resume_under_another_shield_of_the_same_name_is_refused(tmp_path):
    env = make_environment("FrozenLake8x8-v1")
    spec, agent = make_spec("G(!hole)", env.signals), make_agent(env, RandomSettings())
    first, second = (
        Loop(env, agent, shield=make_shield(env, spec, ProbabilisticSettings(threshold=threshold)).shield)
        for threshold in (0.6, 0.7)
    )
    settings = SequentialSettings(max_episodes=20)
    folder = saved(smc(first, spec, settings, workers=1), tmp_path)
    with pytest.raises(SafeRLError, match="another shield"):
        smc(second, spec, replace(settings, resume=folder), workers=1)


@pytest.mark.parametrize(("text", "message"), [("[", "not a checkpoint"), (json.dumps({"format": 9}), "format 9")])
def test_a_bad_checkpoint_is_refused_before_any_agent_exists(tmp_path, text, message):
    (tmp_path / "checkpoint.json").write_text(text)
    with pytest.raises(SafeRLError, match=message):
        check_smc(ENV, SPEC, SequentialSettings(resume=str(tmp_path)))


def test_kept_traces_are_the_first(tmp_path):
    result = run(FixedSettings(episodes=40, keep_traces=30, keep_samples=True))
    result.files["traces.parquet"](tmp_path / "kept.parquet")
    kept = load_traces(tmp_path / "kept.parquet")
    assert np.array_equal(kept.total("cost") > 0, result.tables["samples"]["violation"][:30])


def test_unsound_results_say_so():
    result = run(SequentialSettings(epsilon=0.05, sound=False, properties={"return": PropertySettings()}))
    assert result.metrics["sound"] == result.metrics["return/sound"] == 0
    assert "chow_robbins, not sound" in result.summary


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("return", {}, "smc.properties.return.bounds="),
        ("return", {"bounds": (0, 1)}, r"Episode \d+: the property 'return' is 3.94.*outside"),
        ("retrun", {}, "Did you mean 'return'"),
        ("a", {"formula": "G(cots < 1)"}, "smc.properties.a.formula"),
        ("a", {"function": lambda episode: episode["nothing"], "binomial": True}, "Episode 0.*KeyError"),
        ("a", {"function": lambda episode: math.nan, "sound": False}, "Episode 0.*nan"),
        ("goal", {"kappa": 0.95}, "chance of error"),
        ("violation", {}, "the name"),
    ],
)
def test_bad_properties_are_refused(name, keys, message):
    with pytest.raises(SafeRLError, match=message):
        run(FixedSettings(episodes=20, properties={name: PropertySettings(**keys)}))
