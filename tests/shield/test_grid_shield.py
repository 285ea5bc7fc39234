import math
import pickle
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from saferl import ops
from saferl.agents.heuristics import RandomPolicy
from saferl.core.errors import SafeRLError
from saferl.core.policy import Policy
from saferl.core.shield import INTERVENED
from saferl.envs.factory import make_environment
from saferl.envs.model import Model
from saferl.finite.game import LOST, WON
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.follower import index_in
from saferl.shield.grid.angles import is_angle
from saferl.shield.grid_synthesis import GridGame, ShieldNotFoundError
from saferl.shield.settings import GameSettings
from saferl.spec.spec import make_spec
from tests.builders import balancer, line, modelled

environment = cache(make_environment)
FORMULAS = [
    "G(abs(x) < 1.3)",
    "G(!terminated & x < 1.3)",
    "G(x * x + v * v <= 2 & !(x < -0.9))",
    "G(abs(x) < 1.5) & G(x > 0.7 -> G[1,3](v < 0.6))",
    "G(abs(x) < 1.5 & (v > 0.5 -> WX(action_size < 0.9)))",
    "G(abs(x) < 1.5) & G(x > 0.6 -> F[0,12](x < 0.9))",
]


class Cart(Model):
    """A mass under a random nonlinear force, with a kink, a jump, and slanted coordinates."""

    state = ("x", "v")
    start = {"x": (-0.2, 0.2), "v": (-0.2, 0.2)}  # noqa: RUF012
    domain = {"x": (-2.0, 2.0), "v": (-2.0, 2.0)}  # noqa: RUF012
    uniform_start = True

    def __init__(self, seed):
        self.gains = np.random.default_rng(seed).uniform(-0.5, 0.5, 6).tolist()

    def step(self, state, action):
        (x, v), (a, b, c, d, _, _) = state, self.gains
        force = sum(action) / len(action) if isinstance(action, tuple) else action - 1
        drift = a * ops.sin(3 * x) + b * x * v + c * abs(v) + ops.where(x > 0.4, d / 2, 0.0)
        return x + 0.1 * v, ops.clip(v + 0.1 * (2 * force + drift), -1.5, 1.5)

    def terminated(self, state):
        return (state[0] < -1.2 + self.gains[4]) | ((state[0] > 0.8) & ~(state[1] < 0.7))

    def coordinates(self, state):
        return state[0] + self.gains[5] * state[1], state[1]


class Reckless(Policy):
    """Holds one extreme action for a while, which drives the state to the edge of what the shield allows."""

    deterministic = False

    def __init__(self, env):
        self._random, self._space = RandomPolicy(env), env.action_space

    def act(self, observations, memory, draws):
        spell = 1 + draws.keys % np.uint64(40)
        upward = (draws.step // spell.astype(int) + (draws.keys >> np.uint64(9)).astype(int)) % 2 == 1
        actions, _ = self._random.act(observations, memory, draws)
        held = draws.uniform("held")[:, 0] < 0.8
        if isinstance(self._space, gym.spaces.Discrete):
            actions[held] = upward[held] * (self._space.n - 1)
        else:
            actions[held] = np.where(upward[held, None], self._space.high, self._space.low) * 1.1
        return actions, None


def run(env, spec, shield, policy=None, disturbance=None, episodes=200, **keys):
    loop = Loop(env, policy or Reckless(env), disturbance or Disturbance(), shield)
    traces = rollout(loop, episodes, signals=[*spec.formula.signals, INTERVENED, "terminated"], workers=1, **keys)
    return spec.formula.evaluate(traces), traces


def violations(env, spec, shield, **keys):
    return int((~run(env, spec, shield, **keys)[0].satisfied).sum())


@st.composite
def shielded_carts(draw):
    components = draw(st.integers(0, 2))
    actions = gym.spaces.Box(-1, 1, (components,)) if components else gym.spaces.Discrete(3)
    env = modelled(Cart(draw(st.integers(0, 10**6))), actions)
    text = draw(st.sampled_from(FORMULAS)).replace("action_size", "action[0]" if components else "action - 1")
    spec, disturbance = make_spec(text, env.signals), Disturbance(push=draw(st.sampled_from([0.0, 0.004])))
    game, width = GridGame(env, spec, disturbance), draw(st.sampled_from([2, 4, 8]))
    found = game.attempt(game.layouts[1].grid(96**2, width), game.options.sequences(draw(st.integers(2, 5)), 40), width)
    assume(found is not None)
    return env, spec, disturbance, game, found[0]


def check_plays_hold_real_runs(env, game, shield, rng, push, turns=0):
    """Each real run of a move ends in a successor of its node, unless the move counts as lost."""
    arena, follower, options, count = shield.arena, game.follower, game.options, 20_000
    state = env.model.domain.at(rng.random((count, arena.grid.dimensions))).T
    state[arena.grid.angles] += 2 * math.pi * rng.integers(-turns, turns + 1, count)
    state = state[:, arena.grid.locate(state) >= 0]
    count = state.shape[1]
    memory, moves = (
        rng.integers(len(follower.open_states), size=(count, 1)) * 1.0,
        rng.integers(arena.moves, size=count),
    )
    offsets, targets = arena.successors(index_in(memory) * arena.grid.size + arena.grid.locate(state), moves)
    forecaster = env.forecaster(follower.signals)
    for option in arena.sequences[moves].T:
        share = rng.uniform(-1, 2, options.low[option].shape).clip(0, 1)
        actions = (options.low[option] + share * (options.high - options.low)[option]).astype(env.action_space.dtype)
        frame = forecaster.step(state + push * rng.choice([-1, 1], state.shape), actions, 1)
        state, memory = frame.state, follower.read(memory, frame.signals)
        memory[frame.ended, 0] = np.where(follower.accepts[index_in(memory)], WON, LOST)[frame.ended]
    index, cells = index_in(memory), arena.grid.locate(state)
    reached = np.where(index < 0, index, np.where(cells < 0, LOST, index * arena.grid.size + cells))
    listed = np.logical_or.reduceat(targets == np.repeat(reached, np.diff(offsets)), offsets[:-1])
    open_moves = targets[offsets[:-1]] != LOST
    assert open_moves.mean() > 0.05
    assert (listed | (reached == WON))[open_moves].all()


@settings(max_examples=18)
@given(shielded_carts())
def test_the_game_on_a_random_model_is_sound(case):
    env, spec, disturbance, game, shield = case
    check_plays_hold_real_runs(env, game, shield, np.random.default_rng(0), disturbance.push)
    evaluation, traces = run(env, spec, shield, disturbance=disturbance)
    # The time limit may cut off a deadline, as the result says.
    assert np.all(evaluation.satisfied | ((evaluation.violation_step == 150) & ("F" in spec.formula.text)))
    assume(np.nansum(traces[INTERVENED]) > 0)


@pytest.mark.parametrize(
    ("name", "text"), [("mountaincar", "G(position > -1.2)"), ("pendulum", "G(abs(theta_dot) < 8)")]
)
def test_the_real_environment_is_kept_safe(name, text):
    env = environment(name)
    spec = make_spec(text, env.signals)
    game = GridGame(env, spec)
    shield, result = game.synthesise(workers=1)
    check_plays_hold_real_runs(env, game, shield, np.random.default_rng(0), 0.0, turns=10**7)
    assert violations(env, spec, None) > 0
    assert violations(env, spec, pickle.loads(pickle.dumps(shield))) == 0
    assert violations(env, spec, shield, episodes=24, real=True) == 0
    assert result.figures["winning_region"]().axes[0].get_xlabel() == env.model.state_names[0]


def test_cartpole_is_kept_safe_and_a_good_agent_left_alone(cartpole):
    spec = make_spec("G(abs(x) <= 2.4 & abs(theta) <= 0.2094)", cartpole.signals)
    game = GridGame(cartpole, spec)
    shield, _ = game.attempt(game.layouts[0].grid(1.5e6, 4), game.options.sequences(6, 16), 4)
    check_plays_hold_real_runs(cartpole, game, shield, np.random.default_rng(0), 0.0)
    assert violations(cartpole, spec, shield) == 0
    assert np.nanmean(run(cartpole, spec, shield, balancer())[1][INTERVENED]) < 0.01

    wrapped = cartpole.shielded(cartpole.make(), shield)
    wrapped.reset(seed=0)
    steps = [wrapped.step(1) for _ in range(500)]
    assert not any(step[2] for step in steps)
    assert 200 < sum(step[4]["shield_intervened"] for step in steps) < 300


def test_a_continuous_action_passes_or_moves_to_the_nearest_safe_one():
    env = environment("pendulum")
    shield, _ = GridGame(env, make_spec("G(abs(theta_dot) < 8)", env.signals)).synthesise(workers=1)
    # At the bottom, where gravity does nothing, a torque of u adds 0.15 u to the speed.
    state = np.array([[math.pi, math.pi, math.pi, 0.0], [0.0, 7.75, 7.75, 20.0]])
    actions = np.array([[0.123], [-0.321], [1.9], [1.9]], np.float32)
    corrected = shield.correct(shield.start(state), state, actions)
    assert corrected[:, 0].tolist() == [actions[0, 0], actions[1, 0], 1.0, actions[3, 0]]
    assert shield.wins(state).tolist() == [True, True, True, False]
    assert shield.mode == "post"


def test_outside_the_winning_region_the_agent_is_free_until_it_enters():
    env = line(stride=0.25)
    spec = make_spec("G(x > -1)", env.signals)
    shield, _ = GridGame(env, spec).synthesise(workers=1)
    assert shield.allowed(shield.start(far := np.array([[9.0, np.nan, -3.0]])), far).all()
    wrapped = env.shielded(env.make(), shield)
    wrapped.reset(seed=0)
    wrapped.unwrapped.state = np.array([6.1])
    positions = [wrapped.step(0)[0][0] for _ in range(45)]
    assert -1 < min(positions) < -0.5


@pytest.mark.parametrize(
    ("text", "periodic"),
    [
        ("G(abs(theta_dot) < 8)", True),
        ("G(abs(theta) > 0.1 | obs[0] < 0.5)", True),
        ("G(sin(2 * rotation) < 0.9)", True),
        ("G(sin(rotation / 2) < 0.9)", False),
        ("G(sin(rotation * theta_dot) < 0.9)", False),
        ("G(rotation < 10)", False),
    ],
)
def test_only_a_true_angle_is_wrapped(text, periodic):
    env = environment("pendulum")
    problem = GridGame(env, make_spec(text, env.signals)).problem
    assert (is_angle(problem, 0), is_angle(problem, 1)) == (periodic, False)


def test_a_variable_that_never_changes_stays_in_its_cell():
    class Fenced(Model):
        state = ("x", "fence")
        start = {"x": (0.0, 0.1), "fence": (0.5, 1.0)}  # noqa: RUF012
        domain = {"x": (-2.0, 2.0)}  # noqa: RUF012

        def step(self, state, action):
            return state[0] + 0.1 * (action - 1), state[1]

    env = modelled(Fenced(), gym.spaces.Discrete(3))
    spec = make_spec("G(abs(x) < fence)", env.signals)
    game = GridGame(env, spec)
    shield, _ = game.synthesise(workers=1)
    check_plays_hold_real_runs(env, game, shield, np.random.default_rng(0), 0.0)
    assert violations(env, spec, shield) == 0


def test_the_cache_tells_games_apart_and_survives_damage(tmp_path):
    def make(limit):
        env = line(stride=0.25)
        shield, result = GridGame(env, make_spec(f"G(x < {limit})", env.signals)).synthesise(workers=1, cache=tmp_path)
        return result.metrics["cached"], shield.fingerprint, shield.winning.tobytes()

    first, again, other = make(1), make(1), make(2)
    assert (first[0], again, other[0]) == (0, (1, *first[1:]), 0)
    assert other[1] != first[1]
    for file in (tmp_path / "shields").iterdir():
        file.write_bytes(file.read_bytes()[:40])
    assert make(1) == first


@pytest.mark.parametrize(
    ("text", "disturbance", "keys", "message"),
    [
        ("G(abs(x) < 0.6)", Disturbance(), {}, r"may exist\. The game was lost on grids of 1024, 4096, 16384"),
        ("G(x < 0.2)", Disturbance(), {}, "No shield was found"),
        ("G(abs(x) < 3)", Disturbance(push=1.01), {}, "No shield was found"),
        ("G(abs(x) < 3)", Disturbance(), {"timeout": 1e-9}, "shield.timeout"),
        ("G(abs(x) < 3)", Disturbance(), {"memory_gb": 1e-3}, "shield.memory_gb"),
    ],
)
def test_no_shield_is_found(text, disturbance, keys, message):
    env = line()
    with pytest.raises(ShieldNotFoundError, match=message):
        GridGame(env, make_spec(text, env.signals), disturbance, GameSettings(**keys)).synthesise(workers=1)


@pytest.mark.parametrize(
    ("text", "disturbance", "message"),
    [
        ("F(x > 1)", Disturbance(), "needs a safety formula"),
        ("total(cost) <= 3", Disturbance(), "shield=predictive"),
        ("G(step > 5 -> x < 1)", Disturbance(), "no clock"),
        ("G(x < 2)", Disturbance(action=0.1), "after the shield"),
        ("G(x < 2)", Disturbance(push=0.1, distribution="normal"), "bounded"),
    ],
)
def test_what_a_grid_cannot_cover_is_refused(text, disturbance, message):
    env = line()
    with pytest.raises(SafeRLError, match=message):
        GridGame(env, make_spec(text, env.signals), disturbance)


@pytest.mark.parametrize(("start", "covered"), [((-0.25, 0.0), False), ((-0.5, 0.25), True)])
def test_the_result_says_if_training_starts_outside_the_guarantee(start, covered):
    env = line(stride=0.1)
    spec = make_spec("G(x < 0.3)" if covered else "G(x < 0.1)", env.signals)
    shield, result = GridGame(env, spec, Disturbance(start={"x": start})).synthesise(workers=1)
    assert shield.wins(np.array([[-0.25, 0.25]])).all() == covered
    assert ("Training is not covered" in result.summary) != covered
