import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import mlflow
import numpy as np
import pytest

from saferl.agents.factory import make_agent
from saferl.agents.settings import (
    DqnSettings,
    FileSettings,
    HeuristicSettings,
    PpoSettings,
    PythonSettings,
    RandomSettings,
)
from saferl.agents.task import examples
from saferl.core.errors import SafeRLError
from saferl.core.random import Draws, episode_keys
from saferl.core.trace_file import load_traces
from saferl.envs.factory import make_environment
from saferl.envs.settings import ClassicSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.runner.agent.mlflow_model import write_mlflow_model
from saferl.runner.agent.obtain import check_agent, obtain_agent
from saferl.runner.agent.score import make_score
from saferl.runner.cache import cached_folder
from saferl.runner.output.mlflow_store import mlflow_environment
from saferl.spec.spec import make_spec
from tests.builders import linear_policy

SHORT = PpoSettings(steps=256, envs=2, n_steps=64, batch_size=64, n_epochs=1, hidden=(8,), eval_episodes=4)


def obtain(env, settings, cache, formula="G(step >= 0)", seed=0):
    return obtain_agent(
        env, settings, make_spec(formula, env.signals), seed=seed, device="auto", workers=1, cache=cache
    )


def actions_of(policy, observations, rows=50):
    return policy.act(observations, None, Draws(episode_keys(0, "test", np.arange(rows))))[0]


def test_default_dqn_solves_cartpole(cartpole, tmp_path):
    agent = obtain(cartpole, DqnSettings(), tmp_path)
    assert [layer.weight.shape for layer in agent.policy.network.layers] == [(64, 4), (64, 64), (2, 64)]
    assert rollout(Loop(cartpole, agent.policy), 16, real=True, workers=1).total("reward").mean() >= 475
    assert agent.result.metrics["steps"] < DqnSettings().steps


def test_solved_means_more_than_a_full_return(cartpole):
    score = make_score(cartpole, DqnSettings(), 0, 1)
    falls, drifts = score(linear_policy([0, 0, 1, 0])), score(linear_policy([0, 0, 3.5, 1]))
    off_centre, holds = score(linear_policy([0.5, 0.7, 6, 1], -0.6)), score(linear_policy([0.5, 0.7, 6, 1]))
    assert falls < drifts < off_centre < holds
    assert drifts.mean_return >= 475 and off_centre.mean_return == 500
    assert holds.solved and not off_centre.solved


def test_cache_key_holds_what_determines_the_agent_and_nothing_else(cartpole, tmp_path):
    first = obtain(cartpole, SHORT, tmp_path, "G(abs(theta) < 0.2)")
    again = obtain(cartpole, replace(SHORT, deterministic=False), tmp_path, "G(abs(theta) < 0.04)")
    assert (first.result.metrics["cached"], again.result.metrics["cached"]) == (0, 1)
    assert not again.policy.deterministic
    traces = load_traces(first.folder / "episodes.parquet")
    for agent, bound in ((first, 0.2), (again, 0.04)):
        expected = sum(np.abs(traces.episode(i)["theta"]).max() >= bound for i in range(len(traces)))
        assert agent.result.metrics["training_violations"] == expected > 0
        assert agent.result.curves["cumulative_violations"].values[-1] == expected
    assert len(again.result.figures["training"]().axes) == 2

    shorter = make_environment(ClassicSettings("cartpole", max_steps=50))
    for env, settings, seed in ((cartpole, SHORT, 1), (cartpole, replace(SHORT, gamma=0.5), 0), (shorter, SHORT, 0)):
        assert obtain(env, settings, tmp_path, seed=seed).result.metrics["cached"] == 0

    shutil.rmtree(first.folder)
    retrained = obtain(cartpole, SHORT, tmp_path)
    np.testing.assert_array_equal(retrained.policy.network.layers[0].weight, first.policy.network.layers[0].weight)
    (first.folder / "history.json").write_text("{")
    with pytest.raises(SafeRLError, match=r"damaged.*Delete"):
        obtain(cartpole, SHORT, tmp_path)


def test_concurrent_jobs_fill_a_folder_once(tmp_path):
    fills, together = [], threading.Barrier(3)

    def fill(folder):
        fills.append(folder)
        time.sleep(0.1)
        (folder / "done").touch()

    def job(_):
        together.wait()
        folder, cached = cached_folder(tmp_path, "agent", [1], fill)
        return (folder / "done").exists(), cached

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(job, range(3))) == [(True, False), (True, True), (True, True)]
    assert len(fills) == 1


def test_interrupted_work_is_never_used(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder(tmp_path, "agent", [1], interrupted)
    folder, cached = cached_folder(tmp_path, "agent", [1], lambda folder: None)
    assert not cached and not list(folder.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [(DqnSettings(), "agent=ppo"), (FileSettings("absent.zip"), "agent.path"), (FileSettings("runs:/"), "no run")],
)
def test_refusals_before_any_work(settings, message):
    with pytest.raises(SafeRLError, match=message):
        check_agent(make_environment("pendulum"), settings)


@pytest.mark.parametrize(
    ("name", "settings"), [("cartpole", SHORT), ("pendulum", HeuristicSettings()), ("Blackjack-v1", SHORT)]
)
def test_model_loads_through_mlflow_without_its_cache(tmp_path, name, settings):
    env = make_environment(name)
    agent = obtain(env, settings, tmp_path / "cache")
    write_mlflow_model(agent, env, tmp_path / "model")
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    observations = examples(env.observation_space, 50)
    given = {str(i): part for i, part in enumerate(observations)} if name == "Blackjack-v1" else observations
    expected = actions_of(agent.policy, observations)
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(tmp_path / "model").predict(given), expected)
    np.testing.assert_array_equal(actions_of(make_agent(env, tmp_path / "model"), observations), expected)


def test_agent_from_a_run(cartpole, store, tmp_path):
    client, _ = store
    run = client.create_run(client.get_experiment_by_name("saferl").experiment_id).info.run_id
    agent = obtain(cartpole, SHORT, tmp_path)
    write_mlflow_model(agent, cartpole, tmp_path / "model")
    client.log_artifacts(run, tmp_path / "model", "model")
    observations = examples(cartpole.observation_space, 50)
    with mlflow_environment(client.tracking_uri):
        for path in (f"runs:/{run}/model", f"runs:/{run}"):
            network = obtain(cartpole, FileSettings(path), tmp_path).policy.network
            np.testing.assert_array_equal(network.outputs(observations), agent.policy.network.outputs(observations))
        for path in ("runs:/0123/model", f"runs:/{run}/absent"):
            with pytest.raises(SafeRLError, match="Cannot fetch"):
                obtain(cartpole, FileSettings(path), tmp_path)


def test_a_saved_python_agent_is_not_run_as_a_file(cartpole, tmp_path):
    marker = tmp_path / "marker"
    (tmp_path / "mine.py").write_text(f"open({str(marker)!r}, 'w').close()\ndef act(observation):\n    return 1\n")
    agent = obtain(cartpole, PythonSettings(f"{tmp_path / 'mine.py'}:act"), tmp_path)
    write_mlflow_model(agent, cartpole, tmp_path / "model")
    marker.unlink()
    with pytest.raises(SafeRLError, match="agent=python"):
        make_agent(cartpole, tmp_path / "model")
    assert not marker.exists()


def test_a_saved_random_agent_stays_random(cartpole, tmp_path):
    write_mlflow_model(obtain(cartpole, RandomSettings(), tmp_path), cartpole, tmp_path / "model")
    assert not make_agent(cartpole, tmp_path / "model").deterministic
