import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings

from saferl.agents.heuristics import RandomPolicy
from saferl.core.errors import SafeRLError
from saferl.core.shield import INTERVENED
from saferl.envs import gridworld, watertank
from saferl.envs.factory import make_environment
from saferl.envs.settings import GridworldSettings, GymSettings
from saferl.rollout.engine import rollout, stream
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.game import UnrealizableError
from saferl.shield.settings import GameSettings
from saferl.shield.store import load_shield, load_wrapper, save_shield
from saferl.shield.synthesis import make_shield
from saferl.spec.spec import make_spec
from tests.finite import oracles

UNCAUGHT = "G(!caught)"
TANK = "G(level >= 1 & level <= 99) & G(switched -> G[1,2] !switched)"


def synthesise(env, text=UNCAUGHT, disturbance=None, cache=None, **keys):
    spec = make_spec(text, env.signals)
    return make_shield(env, spec, GameSettings(**keys), disturbance or Disturbance(), workers=1, cache=cache)


def violations(env, text, shield, episodes):
    formula = make_spec(text, env.signals).formula
    loop = Loop(env, RandomPolicy(env), shield=shield)
    return sum(
        stream(loop, lambda t: formula.evaluate(t).violated.sum(), stop=episodes, signals=formula.signals, workers=1)
    )


@pytest.mark.parametrize(("name", "counts"), [("seven_a", (401_731, 400_693)), ("seven_b", (372_101, 367_581))])
def test_the_shipped_maps_have_the_reference_counts_and_nothing_is_caught(name, counts):
    env = make_environment(GridworldSettings(name))
    shield, result = synthesise(env)
    assert (result.metrics["reachable_states"], result.metrics["winning_states"]) == counts
    assert violations(env, UNCAUGHT, shield, 100_000 if name == "seven_b" else 5000) == 0
    assert violations(env, UNCAUGHT, None, 200) > 50


def test_an_unrealizable_map_shows_the_guards_winning(shared_data):
    env = make_environment(GridworldSettings(str(shared_data / "maps" / "corridor.txt")))
    with pytest.raises(UnrealizableError, match=r"within 3 steps \(0 of 4 states") as refusal:
        synthesise(env)
    assert "start\nA . . * * < G" in str(refusal.value)
    assert "step 3: up\nA * < . . . G" in str(refusal.value)


@settings(max_examples=25)
@given(oracles.small_maps)
def test_winning_states_agree_with_a_plain_solver(wanted):
    env = make_environment(wanted)
    model = env.finite
    agent, guards = model.pieces(int(model.starts[0]))

    def moves(state):
        steps = (oracles.step(model.grid.rows, wanted.vision, *state, action) for action in range(5))
        return [[None if caught else (cell, poses) for cell, poses, caught in outcomes] for outcomes in steps]

    reachable, winning = oracles.solve([(agent, tuple(guards))], moves)
    if (agent, tuple(guards)) in winning:
        metrics = synthesise(env).result.metrics
        assert (metrics["reachable_states"], metrics["winning_states"]) == (len(reachable), len(winning))
    else:
        with pytest.raises(UnrealizableError, match=f"{len(winning):,} of {len(reachable):,} states"):
            synthesise(env)


def test_nothing_is_caught_on_a_hundred_generated_maps():
    realizable, seed = 0, 0
    while realizable < 100:
        env, seed = oracles.generated(seed, size=5, walls=6, guards=1 + seed % 2), seed + 1
        try:
            shield = synthesise(env, mode=("pre", "post")[seed // 2 % 2]).shield
        except UnrealizableError:
            continue
        realizable += 1
        assert violations(env, UNCAUGHT, shield, 64) == 0


def test_the_water_tanks_shield_is_the_published_one():
    env = make_environment("watertank")
    shield, result = synthesise(env, TANK)
    assert (result.metrics["reachable_states"], result.metrics["winning_states"]) == (594, 585)
    levels, forbidden = np.arange(1, 100), {}
    for valve, name in enumerate(["closed", "open"]):
        state = env.finite.states_of({"level": levels, "open": np.full(99, valve)})[None]
        allowed = shield.allowed(shield.start(state), state)
        forbidden |= {(name, action): levels[~allowed[:, action]].tolist() for action in (0, 1)}
    assert forbidden == {
        ("open", 0): [1, 2, 3],
        ("open", 1): [98, 99],
        ("closed", 1): list(range(94, 100)),
        ("closed", 0): [1],
    }
    assert violations(env, TANK, shield, 2000) == 0


@pytest.mark.parametrize(
    "text",
    [
        "G(!caught & !bumped)",
        "G(!caught) & G(action == 4 -> WX action != 4)",
        # The time limit, or a goal, could cut these obligations off.
        "G(bumped -> X action == 4)",
        "G(action == 0 -> F[1,3] action == 1)",
        "G(!caught) & total(bumped) <= 2",
        "G(step > 5 -> !bumped)",
    ],
)
def test_formulas_with_memory_are_kept(text):
    env = oracles.generated(3, size=5, max_steps=12)
    assert violations(env, text, synthesise(env, text).shield, 2000) == 0
    assert violations(env, text, None, 200) > 0


def test_the_wrapper_and_the_engine_apply_one_shield(tmp_path):
    env = make_environment("watertank")
    save_shield(synthesise(env, TANK, mode="post", penalty=2.0).shield, tmp_path / "shield.npz")
    shield = load_shield(env, tmp_path / "shield.npz")
    wrapped, rng = load_wrapper(gym.make(watertank.ID), tmp_path / "shield.npz"), np.random.default_rng(0)
    wrapped.reset(seed=0)
    switches, penalised = [], []
    for step in range(100):
        action, mask = int(rng.integers(2)), wrapped.action_masks()
        _, reward, terminated, _, info = wrapped.step(action)
        assert not terminated
        assert info["shield_intervened"] == (not mask[action]) == (info["shield_action"] != action) == (reward < -1)
        switches += [step] * int(info["switched"])
        penalised.append(info["shield_intervened"])
    assert np.diff(switches).min() == 3
    loop = Loop(env, RandomPolicy(env), shield=shield)
    compiled, real = (rollout(loop, 4, signals=["level", INTERVENED], real=real, workers=1) for real in (False, True))
    assert list(compiled.signals) == ["level", INTERVENED]
    np.testing.assert_array_equal(list(compiled.signals.values()), list(real.signals.values()))
    assert np.nanmean(compiled[INTERVENED]) == pytest.approx(np.mean(penalised), abs=0.15)


def test_a_saved_shield_is_refused_where_it_would_not_hold(tmp_path):
    env, path = make_environment("gridworld"), tmp_path / "shield.npz"
    shield = synthesise(env).shield
    save_shield(shield, path)
    for other in (gym.make(gridworld.ID, map="seven_b"), gym.make(gridworld.ID, vision=3)):
        with pytest.raises(SafeRLError, match="another environment"):
            load_wrapper(other, path)
    with pytest.raises(SafeRLError, match="directly around"):
        load_wrapper(gym.wrappers.StickyAction(gym.make(gridworld.ID), 0.5), path)
    other = make_environment(GridworldSettings("seven_b"))
    with pytest.raises(SafeRLError, match="another environment"):
        Loop(other, RandomPolicy(other), shield=shield)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(SafeRLError, match="not a shield saved by saferl"):
        load_shield(env, path)


@pytest.mark.parametrize(("made_for", "used_with"), [(None, 10), (10, 9)])
def test_a_shield_that_depends_on_the_time_limit_is_refused_under_another(made_for, used_with, tmp_path):
    env = make_environment(GymSettings("CliffWalking-v1", max_steps=made_for))
    save_shield(synthesise(env, "G(action == 0 -> X action == 2)").shield, tmp_path / "shield.npz")
    assert load_shield(env, tmp_path / "shield.npz").name == "game"
    with pytest.raises(SafeRLError, match="another environment"):
        load_wrapper(gym.make("CliffWalking-v1", max_episode_steps=used_with), tmp_path / "shield.npz")


def test_the_cache_tells_formulas_apart_and_survives_damage(tmp_path):
    env = make_environment("watertank")

    def cached(text, **keys):
        shield, result = synthesise(env, text, cache=tmp_path, **keys)
        return result.metrics["cached"], shield.fingerprint

    first, again, post = cached(TANK), cached(TANK), cached(TANK, mode="post")
    assert (first[0], again, post[0]) == (0, (1, first[1]), 1)
    assert post[1] != first[1]
    assert cached(TANK.replace("99", "90"))[0] == 0
    for file in tmp_path.rglob("*.npz"):
        file.write_bytes(b"")
    assert cached(TANK) == first


@pytest.mark.parametrize(
    ("env", "text", "keys", "message"),
    [
        ("Acrobot-v1", "G(obs[4] < 1)", {}, "Without a finite model, shield=game needs a white-box model"),
        ("gridworld", "F(goal)", {}, "needs a safety formula"),
        ("gridworld", "G(caught | !caught)", {}, "vacuous"),
        ("gridworld", UNCAUGHT, {"disturbance": Disturbance(action=0.1)}, "after the shield"),
        ("gridworld", UNCAUGHT, {"penalty": 1.0}, "shield.mode=post"),
        ("Taxi-v4", "G(action_mask[0] == 1)", {}, "no part of the environment's finite model"),
        (GridworldSettings("generated", guards=5), UNCAUGHT, {}, r"up to [\d,]{15} states .* estimated [\d,.]+ GB"),
    ],
)
def test_what_cannot_be_shielded_is_refused(env, text, keys, message):
    with pytest.raises(SafeRLError, match=message):
        synthesise(make_environment(env), text, **keys)


def test_the_scope_admits_noise_that_overrides_the_shield():
    env = make_environment("watertank")
    loop = Loop(env, RandomPolicy(env), Disturbance(action=0.5), synthesise(env, TANK).shield)
    assert "before action noise and pushes" in loop.scope().shield
    assert make_spec(TANK, env.signals).formula.evaluate(rollout(loop, 20, workers=1)).violated.any()


def test_a_formula_that_the_start_settles_needs_no_game():
    env = oracles.lake()
    shield = make_shield(env, make_spec("obs == 0", env.signals)).shield
    start = np.zeros((1, 1), np.int64)
    assert shield.allowed(shield.start(start), start).all()
    with pytest.raises(UnrealizableError):
        make_shield(env, make_spec("obs == 1", env.signals))
