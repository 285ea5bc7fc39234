from functools import partial
from itertools import combinations

import numpy as np
import pytest

from saferl.core.errors import SafeRLError
from saferl.envs.simulated.settings import Walk1dSettings
from saferl.stress import settings as options
from saferl.stress.adversary import load_adversary
from saferl.stress.stress import stress
from tests.stress.simulations import NO_EVENT, TwoSided, loop_of, walk_probability


def run(source, settings, seed=0):
    return stress(loop_of(source), NO_EVENT, settings, seed=seed, workers=1, device="cpu")


@pytest.mark.parametrize("seed", range(3))
def test_cem_finds_the_likeliest_walk_within_its_budget(seed):
    result = run("walk1d", options.CemSettings(), seed)
    assert (result.verdict, result.metrics["episodes"]) == ("violated", 10_000)
    assert -5.05 <= result.metrics["best_log_likelihood"] <= -5
    assert result.curves["best_log_likelihood"].values[-1] == result.metrics["best_log_likelihood"]


def test_cem_is_not_deceived_by_the_pedestrian():
    found = [run("pedestrian", options.CemSettings(), seed).metrics["best_log_likelihood"] for seed in range(3)]
    assert np.median(found) >= -2.2


def test_kept_failures_are_ranked_distinct_and_from_both_modes():
    result = run(partial(TwoSided, 10, 10), options.CemSettings(top_k=6))
    walks = [np.pad(np.diff(one.trace["x"]), (0, 10 - one.violation_step)) for one in result.counterexamples]
    assert len(walks) == 6
    assert list(result.tables["failures"]["log_likelihood"]) == pytest.approx(sorted(-w @ w / 2 for w in walks)[::-1])
    assert all(np.linalg.norm(a - b) > 0.3 * np.linalg.norm(a) for a, b in combinations(walks, 2))
    assert {np.sign(walk.sum()) for walk in walks} == {-1, 1}


@pytest.mark.parametrize("form", ["grey", "black"])
def test_mcts_beats_the_published_score_and_plain_sampling(form):
    tree = run(Walk1dSettings(form=form), options.MctsSettings(episodes=15_000)).metrics
    plain = run(Walk1dSettings(form=form), options.McsSettings(episodes=15_000)).metrics
    assert plain["best_score"] < tree["best_score"]
    assert 103.48 < tree["best_score"] <= 105


def test_mcs_and_the_baselines_are_ordinary_episodes():
    metrics = run(Walk1dSettings(3), options.McsSettings(baseline=5000)).metrics
    assert metrics["failures"] / 10_000 == pytest.approx(walk_probability(3), abs=0.02)
    assert metrics["random_failure_rate"] == pytest.approx(walk_probability(3), abs=0.03)
    assert metrics["null_failure_rate"] == 0


@pytest.mark.parametrize("kind", [options.McsSettings, options.MctsSettings, options.CemSettings])
@pytest.mark.parametrize("episodes", [1, 137])
def test_finding_nothing_is_unknown(kind, episodes):
    result = run(Walk1dSettings(1e6), kind(episodes=episodes))
    assert (result.verdict, result.metrics["episodes"], result.metrics["failures"]) == ("unknown", episodes, 0)


@pytest.mark.parametrize("kind", [options.CemSettings, options.QLearningSettings, options.SacSettings])
def test_solvers_that_set_variables_refuse_a_black_box(kind):
    with pytest.raises(SafeRLError, match="needs a grey box"):
        run(Walk1dSettings(form="black"), kind())


def test_a_table_learns_and_replays_from_any_start(tmp_path):
    result = run("walk2d", options.QLearningSettings(episodes=4000, act_divs=3, test_episodes=2000))
    assert result.metrics["failure_rate"] > 2 * result.metrics["random_failure_rate"]
    result.files["adversary.npz"](path := tmp_path / "adversary.npz")
    again = partial(options.ReplaySettings, path=str(path), episodes=2000)
    assert run("walk2d", again()).metrics["failure_rate"] == pytest.approx(result.metrics["failure_rate"], abs=0.05)
    trace = run("walk2d", again(path="null", start={"x": 5, "y": 3.5})).counterexamples[0].trace
    assert (trace["x"][0], trace["y"][0]) == pytest.approx((5, 3.5))
    assert run("walk2d", again(start={"x": 9.5})).verdict == "unknown"
    with pytest.raises(SafeRLError, match="trained on another problem"):
        run("walk1d", again())
    with pytest.raises(SafeRLError, match="cannot take the value 11"):
        run("walk2d", again(start={"x": 11}))


def test_sac_learns_within_its_limits_and_keeps_its_latest_checkpoints(tmp_path):
    saving = {"save_dir": str(tmp_path), "save_every": 1000, "max_saved": 2}
    value = options.ValueSettings(high=100, statistic="spread", tolerance=0.05)
    settings = options.SacSettings(
        steps=4000, start_steps=500, hidden_sizes=(16, 16), num_q=3, test_episodes=1000, value=value, **saving
    )
    result = run("walk1d", settings)
    assert result.metrics["failure_rate"] == 1
    assert sum(result.metrics[f"value/{name}"] for name in ("proved", "violated", "unknown")) == pytest.approx(1)
    assert "not of the system" in result.summary
    assert result.figures["value"]().axes
    older, newest = sorted(tmp_path.iterdir())
    assert older.name > "adversary-000003" and newest.name == "adversary-000004000.npz"
    adversary = load_adversary(newest)
    assert len(adversary.critics) == 3
    assert np.abs(adversary(np.random.default_rng(0).uniform(-50, 50, (500, 2)))).max() <= 3


def test_a_solver_of_ones_own():
    def steady(search, size):
        scripts = search.sample(1)
        scripts.normals[:] = size
        search.run(scripts)

    result = run("walk1d", options.CustomSettings(target=steady, kwargs={"size": 2}))
    assert (result.metrics["episodes"], result.metrics["best_log_likelihood"]) == (1, -10)


def test_an_interrupted_search_reports_what_it_has():
    def interrupted(search):
        search.run(search.sample(100))
        raise KeyboardInterrupt

    result = run(Walk1dSettings(3), options.CustomSettings(target=interrupted))
    assert (result.interrupted, result.verdict) == (True, "violated")


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b'{"format": 2}'])
@pytest.mark.parametrize("name", ["saved.npz", "saved.json"])
def test_a_damaged_file_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SafeRLError, match="saved by saferl"):
        run("walk1d", options.ReplaySettings(path=str(tmp_path / name)))
