import json
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from saferl.agents.heuristics import RandomPolicy
from saferl.core.errors import SafeRLError
from saferl.envs.classic.mountaincar import MountainCarModel
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.finite import game
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.grid_synthesis import GridGame
from saferl.shield.settings import GameSettings
from saferl.shield.store import load_shield, load_wrapper, save_shield
from saferl.spec.settings import SpecSettings
from saferl.spec.spec import make_spec

IDS = {"mountaincar": "MountainCar-v0", "pendulum": "Pendulum-v1"}
SPECS = {
    "mountaincar": SpecSettings("G(position > wall)", {"wall": -1.2}),
    "pendulum": SpecSettings("G(abs(theta_dot) < 8)"),
}
VIOLATED = {"mountaincar": lambda state: state[0] <= -1.2, "pendulum": lambda state: abs(state[1]) >= 8}


@cache
def synthesised(name):
    env = make_environment(name)
    disturbance = Disturbance(push=(0.0, 1e-6), start={"velocity": (0.0, 0.001)} if name == "mountaincar" else {})
    settings = GameSettings("post", penalty=2.0)
    return env, *GridGame(env, make_spec(SPECS[name], env.signals), disturbance, settings).synthesise(workers=1)


def saved(name, folder):
    save_shield(synthesised(name)[1], folder / "shield.npz")
    return folder / "shield.npz"


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(str(arrays.pop("header")))
    change(header, arrays)
    np.savez(path, header=json.dumps(header), **arrays)


def at_random(env):
    return env.action_space.sample()


def pumping(env):
    """Always accelerates along its motion."""
    forward = env.unwrapped.state[1] > 0
    return 2 * forward if isinstance(env.action_space, gym.spaces.Discrete) else [2.0 if forward else -2.0]


def play(env, agent):
    """A row a step: the state, the reward, and whether the shield stepped in."""
    env.action_space.seed(0)
    rows = []
    for seed in range(4):
        env.reset(seed=seed)
        ended = False
        while not ended:
            _, reward, terminated, truncated, info = env.step(agent(env))
            rows.append([*env.unwrapped.state, reward, info.get("shield_intervened", False)])
            ended = terminated or truncated
    return np.array(rows).T


@pytest.mark.parametrize("name", IDS)
def test_a_loaded_wrapper_is_safe_and_acts_as_the_original_without_solving(name, tmp_path, monkeypatch):
    env, shield, result = synthesised(name)
    result.files["shield.npz"](path := tmp_path / "shield.npz")
    monkeypatch.delattr(game, "winning_region")
    loaded = load_wrapper(gym.make(IDS[name]), path)
    for agent in (at_random, pumping):
        steps = play(loaded, agent)
        assert not VIOLATED[name](steps).any()
        np.testing.assert_array_equal(steps, play(env.shielded(env.make(), shield), agent))
    assert steps[-1].any()
    assert VIOLATED[name](play(gym.make(IDS[name]), pumping)).any()
    assert Loop(env, RandomPolicy(env), shield=load_shield(env, path)).shield.fingerprint == shield.fingerprint


def test_loading_leaves_the_instance_alone_and_takes_another_time_limit(tmp_path):
    env = gym.make("MountainCar-v0", max_episode_steps=500)
    load_wrapper(env, saved("mountaincar", tmp_path))
    assert not hasattr(env.unwrapped, "state")


@pytest.mark.parametrize(
    "other",
    [
        lambda: gym.make("MountainCar-v0"),
        lambda: gym.make("FrozenLake-v1"),
        lambda: gym.make("Pendulum-v1", g=9.81),
        lambda: gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1)),
    ],
)
def test_another_environment_is_refused(other, tmp_path):
    with pytest.raises(SafeRLError, match=r"another environment\. Use pendulum with"):
        load_wrapper(other(), saved("pendulum", tmp_path))


@pytest.mark.parametrize("other", ["mountaincar", "watertank", "Pendulum-v1"])
def test_another_environment_is_refused_for_a_loop(other, tmp_path):
    with pytest.raises(SafeRLError, match=r"another environment\. Use pendulum with"):
        load_shield(make_environment(other), saved("pendulum", tmp_path))


class WiderStart(MountainCarModel):
    start = {"position": (-0.7, -0.3), "velocity": (0.0, 0.0)}  # noqa: RUF012
    uniform_start = False


def test_a_model_of_ones_own_is_asked_for_and_no_other_will_do(tmp_path):
    env, path = Environment(lambda: gym.make("MountainCar-v0"), model=WiderStart()), tmp_path / "shield.npz"
    save_shield(GridGame(env, make_spec(SPECS["mountaincar"], env.signals)).synthesise(workers=1)[0], path)
    with pytest.raises(SafeRLError, match=r"model=WiderStart\(\)"):
        load_wrapper(env.make(), path)
    with pytest.raises(SafeRLError, match="another environment"):
        load_wrapper(env.make(), path, MountainCarModel())
    assert not VIOLATED["mountaincar"](play(load_wrapper(env.make(), path, WiderStart()), pumping)).any()


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_truncated_file_is_refused(share, tmp_path):
    path = saved("mountaincar", tmp_path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(SafeRLError, match="not a shield saved by saferl"):
        load_wrapper(gym.make("MountainCar-v0"), path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, arrays: arrays.update(format=2), "has format 2"),
        (lambda header, arrays: arrays.update(winning=arrays["winning"][:9]), "do not fit"),
        (lambda header, arrays: arrays["winning"].fill(255), "does not keep"),
        (lambda header, arrays: arrays["winning"].fill(0), "does not keep"),
        (lambda header, arrays: header["origin"]["disturbance"].update(push=0.001), "does not keep"),
    ],
)
def test_a_file_that_does_not_prove_the_formula_is_refused(change, message, tmp_path):
    rewrite(path := saved("mountaincar", tmp_path), change)
    with pytest.raises(SafeRLError, match=message):
        load_shield(synthesised("mountaincar")[0], path)


def test_a_region_that_still_wins_is_accepted_where_the_arena_differs(tmp_path):
    env, shield, _ = synthesised("mountaincar")
    rewrite(path := saved("mountaincar", tmp_path), lambda header, _: header["origin"].update(solution="other"))
    assert load_shield(env, path).fingerprint == shield.fingerprint
