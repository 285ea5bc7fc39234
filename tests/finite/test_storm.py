import pytest
from hypothesis import given, settings

from benchmarks.prism import prism_model
from saferl.agents.heuristics import RandomPolicy
from saferl.envs.factory import make_environment
from saferl.envs.settings import GridworldSettings
from saferl.finite.game import solve
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.settings import GameSettings, ProbabilisticSettings
from saferl.shield.synthesis import check_shield, make_shield
from saferl.spec.spec import make_spec
from saferl.verify.exact.exact import verify_exact
from saferl.verify.exact.settings import ExactSettings
from tests.finite import oracles

pytestmark = pytest.mark.extras


def storm_value(model, query):
    import stormpy

    return stormpy.model_checking(model, stormpy.parse_properties(query)[0]).get_value(model.initial_states[0])


def exported(result, folder):
    import stormpy

    result.files["model.drn"](folder / "model.drn")
    return stormpy.build_model_from_drn(str(folder / "model.drn"))


@settings(max_examples=30)
@given(oracles.small_maps)
def test_winning_states_agree_with_storm_on_its_own_model(tmp_path_factory, wanted):
    from benchmarks.games import storm_sparse

    env, path = make_environment(wanted), tmp_path_factory.mktemp("prism") / "grid.prism"
    path.write_text(prism_model(env.finite.grid, wanted.vision))
    product = check_shield(env, make_spec("G(!caught)", env.signals), Disturbance(), GameSettings())
    solution = solve(product, product.starts)
    assert storm_sparse(path) == (solution.reachable, solution.winning_count)


@pytest.mark.parametrize("seed", range(4))
def test_the_exact_risk_agrees_with_storm_on_its_own_model(seed, tmp_path):
    import stormpy

    env = oracles.generated(seed, guards=2, goals=0, max_steps=6)
    # In a chain, Storm picks uniformly among the enabled commands, as the random agent does.
    (tmp_path / "grid.prism").write_text(prism_model(env.finite.grid).replace("mdp", "dtmc", 1))
    model = stormpy.build_model(stormpy.parse_prism_program(str(tmp_path / "grid.prism")))
    result = verify_exact(Loop(env, RandomPolicy(env)), make_spec("G(!caught)", env.signals))
    assert result.metrics["violation_probability"] == pytest.approx(storm_value(model, 'P=? [F<=18 "caught"]'))


@pytest.mark.parametrize(
    ("text", "horizon", "query"),
    [
        ("G(!hole)", "episode", 'P=? [F<=100 "violated"]'),
        ("G(!hole)", None, 'P=? [F "violated"]'),
        ("F(goal)", "episode", 'P=? [F[100,100] "failing"]'),
    ],
)
def test_storm_reads_the_chain_of_a_shielded_agent(text, horizon, query, tmp_path):
    env = oracles.lake()
    shield = make_shield(env, make_spec("G(!hole)", env.signals), ProbabilisticSettings(threshold=0.2)).shield
    loop = Loop(env, RandomPolicy(env), shield=shield)
    result = verify_exact(loop, make_spec(text, env.signals), ExactSettings(horizon, export=True))
    assert 0 < result.metrics["violation_probability"] < 1
    assert result.metrics["violation_probability"] == pytest.approx(storm_value(exported(result, tmp_path), query))


def test_storm_reads_the_product(tmp_path):
    env = oracles.lake(10)
    result = make_shield(env, make_spec("G(!hole)", env.signals), ProbabilisticSettings(export=True)).result
    worst = storm_value(exported(result, tmp_path), 'Pmax=? [F<=10 "violated"]')
    assert result.metrics["unshielded_risk"] == pytest.approx(worst)


def test_three_guards_has_the_reference_counts(shared_data):
    env = make_environment(GridworldSettings(str(shared_data / "maps" / "three_guards.txt")))
    metrics = make_shield(env, make_spec("G(!caught)", env.signals)).result.metrics
    assert (metrics["reachable_states"], metrics["winning_states"]) == (21_317_875, 21_184_627)
