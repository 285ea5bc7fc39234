import warnings
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import label

from saferl.agents.heuristics import RandomPolicy
from saferl.core.errors import SafeRLError
from saferl.envs import gridworld, watertank
from saferl.envs.environment import Environment
from saferl.envs.factory import make_environment
from saferl.envs.finite.gridmap import load_map, parse_map
from saferl.envs.finite.gridworld_model import GridworldModel
from saferl.envs.settings import GridworldSettings, GymSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from tests.finite import oracles


@pytest.mark.parametrize("name", [gridworld.ID, watertank.ID])
def test_they_pass_gymnasiums_checker(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(name).unwrapped)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(0, 4), st.integers(0, 3))
def test_the_gridworld_follows_the_written_rules(seed, guards, vision):
    grid = load_map(GridworldSettings("generated", size=4, walls=seed % 7, guards=guards, seed=seed))
    model, rng = GridworldModel(grid, vision, True), np.random.default_rng(seed)
    state = int(model.starts[0])
    for action in rng.integers(5, size=40).tolist():
        _, targets, events = model.successors(np.array([state]), np.array([action]))
        found = [
            (*(agent, tuple(poses)), bool(model.events["caught"][event]))
            for (agent, poses), event in zip(map(model.pieces, targets.tolist()), events, strict=True)
        ]
        assert Counter(found) == Counter(oracles.step(grid.rows, vision, *model.pieces(state), action))
        state = int(rng.choice(targets))


@pytest.mark.parametrize("terminate", [True, False])
def test_rewards_signals_and_text(terminate):
    env = gym.make(gridworld.ID, map=parse_map("GS..<\n#####"), terminate_if_caught=terminate, render_mode="ansi")
    env.reset(seed=0)
    assert env.render() == "G A * * <\n# # # # #\n"
    _, reward, terminated, _, info = env.step(0)
    assert (reward, terminated, info) == (-10.1, terminate, {"cost": 1, "caught": 1, "goal": 0, "bumped": 1})
    observation, reward, terminated, _, info = env.step(2)
    assert (observation.tolist(), terminated, info["goal"]) == ([0, 0, 0, 2, 2], True, 1)
    assert reward == pytest.approx(-0.1)
    with pytest.raises(gym.error.InvalidAction):
        env.step(5)


def test_the_image_shows_the_pieces():
    env = gym.make(gridworld.ID, render_mode="rgb_array")
    env.reset(seed=0)
    image = env.render()
    centres = image[24::48, 24::48]
    agent, goal, guard, wall, floor = (tuple(centres[cell]) for cell in [(6, 3), (0, 2), (0, 5), (0, 4), (0, 0)])
    assert image.shape == (336, 336, 3)
    assert len({agent, goal, guard, wall, floor}) == 5
    assert tuple(centres[6, 5]) == guard


@pytest.mark.parametrize("text", ["S.#\n.vG", "S . #\n. v G\n", "\ufeff s\t.  # \r\n\r\n.\u00a0V g\r\n\r\n"])
def test_maps_read_alike_however_they_are_saved(text, tmp_path):
    (tmp_path / "map.txt").write_bytes(text.encode())
    assert load_map(GridworldSettings(str(tmp_path / "map.txt"))).rows == ("S.#", ".vG")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S . .\n\n. .", "line 3, column 4: this row has 2 cells"),
        ("S .\n. . #", "line 2, column 5: this row has 3 cells"),
        ("S . .\n. x G", "line 2, column 3: unknown character 'x'"),
        ("..\n.G", "line 2, column 3: the map ends without a start"),
        ("S.\n.S", "line 2, column 2: a second start; the first is at line 1, column 1"),
        (" \n", "the map is empty"),
        ("S" + "." * 128, "at most 128 rows"),
    ],
)
def test_bad_maps_name_the_place(text, message):
    with pytest.raises(SafeRLError, match=message):
        parse_map(text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"size": 9}, "Add env.map=generated"),
        ({"map": "generated", "walls": 46}, "do not fit"),
        ({"map": "generated", "guards": 9}, "9 guards"),
        ({"map": "nowhere.txt"}, "seven_a, seven_b"),
    ],
)
def test_bad_settings_are_refused(keys, message):
    with pytest.raises(SafeRLError, match=message):
        make_environment(GridworldSettings(**keys))


@given(st.integers(0, 10**6), st.integers(0, 30))
def test_generated_maps_are_connected_and_hold_what_was_asked(seed, walls):
    wanted = GridworldSettings("generated", size=6, walls=walls, guards=2, goals=3, seed=seed)
    grid = load_map(wanted)
    assert [len(grid.find(symbols)) for symbols in ("#", "^v<>", "G", "S")] == [walls, 2, 3, 1]
    assert label(np.array([list(row) for row in grid.rows]) != "#")[1] == 1
    assert grid == load_map(wanted) == parse_map(str(grid))


def test_the_tank_moves_by_its_formulas():
    model = make_environment("watertank").finite
    p, q = 0.35 * (np.sin(50 / 12.345) + 1), 0.45 * (np.sin(50 / 18 + 1.2345) + 1)
    for action, expected in enumerate([{50: p, 49: 1 - p}, {52: p * (1 - q), 50: (1 - p) * q}]):
        edges = model.successors(model.starts, np.array([action]))
        chances = dict(zip(model.read(["level"], edges.targets)[0], model.chances(edges), strict=True))
        assert {level: chances[level] for level in expected} == pytest.approx(expected)
    rewards = model.events["reward"]
    assert (rewards.min(), rewards.max()) == (-1, 1)


@pytest.mark.parametrize("name", ["gridworld", "watertank", "FrozenLake-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
def test_a_key_gives_one_episode_compiled_and_real(name):
    env = make_environment(name)
    signals = [name for name in env.signals if env.is_compiled([name])]
    runs = [
        rollout(Loop(env, RandomPolicy(env)), 12, signals=signals, horizon=110, real=real, workers=1)
        for real in (False, True)
    ]
    assert {"reward", "action", "terminated", "truncated", *env.observation_names} <= set(signals)
    for signal in signals:
        np.testing.assert_array_equal(runs[0][signal], runs[1][signal])


def test_the_compiled_lake_ends_where_gymnasiums_own_does():
    env, plain = oracles.lake(), gym.make("FrozenLake-v1")
    plain.action_space.seed(0)
    ends = []
    for seed in range(1500):
        plain.reset(seed=seed)
        while not any((result := plain.step(plain.action_space.sample()))[2:4]):
            pass
        ends.append(result[0])
    compiled = rollout(Loop(env, RandomPolicy(env)), 20_000, signals=["obs"], workers=1).final("obs").astype(int)
    np.testing.assert_allclose(np.bincount(compiled) / 20_000, np.bincount(ends) / 1500, atol=0.035)


class Trapdoor(FrozenLakeEnv):
    """Differs from its table in one state that random episodes seldom meet."""

    def step(self, action):
        self.s = 11 if self.s == 14 and action == 3 else self.s
        return super().step(action)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: make_environment(GymSettings("Taxi-v4", {"fickle_passenger": True})), "more than one random number"),
        (lambda: Environment(lambda: gym.wrappers.ClipReward(gym.make("FrozenLake-v1"), 0, 0.5)), "ClipReward"),
        (lambda: Environment(Trapdoor), "action 3 in state 14"),
        (lambda: make_environment("Blackjack-v1"), "no table P"),
    ],
)
def test_a_table_that_may_be_wrong_is_no_model(make, reason):
    env = make()
    with pytest.raises(SafeRLError, match=reason):
        env.require_finite("shield=game")
    assert len(rollout(Loop(env, RandomPolicy(env)), 2, workers=1)) == 2
