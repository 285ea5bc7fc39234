"""Faulty environments, agents, files and folders, met through the command."""

import os
import subprocess
import sys

import gymnasium as gym
import numba.core.caching
import pytest

from saferl.agents.factory import make_agent
from saferl.core.errors import SafeRLError
from saferl.core.jit import kernel
from saferl.core.trace_file import load_traces
from saferl.envs.environment import Environment
from saferl.envs.logs import read_logs
from saferl.rollout import batch
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from tests.runner.faulty import Faulty

FAULTY = ["env=gym", "env.id=tests.runner.faulty:Faulty-v0", "agent=random", "spec.formula=G(obs[0] + cost < 9)"]
TRAINING = ["agent.steps=200", "agent.envs=2", "agent.batch_size=32", "agent.eval_episodes=2"]
TANK = ["env=watertank", "agent=q_learning", "agent.episodes=8"]


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path: path.touch())


def assert_one_message(run, words):
    (message,) = [line for line in run.err.splitlines() if line.startswith("error: ")]
    assert run.exit_status != 0 and words in message
    assert "traceback" not in run.err.lower()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raises", "Episode 0, step 3: the environment raised RuntimeError: lost contact"),
        ("raises_at_reset", "Episode 0, step 0: the environment raised RuntimeError: no scene"),
        ("exits", "the environment raised SystemExit"),
        ("nan_observation", "step 3: the environment's observation is NaN"),
        ("nan_cost", "position 3: the signal 'cost' is NaN"),
        ("old_reset", "reset must return an observation and info"),
        ("old_step", "step must return an observation, one reward"),
        ("two_rewards", "step must return an observation, one reward"),
        ("endless", "has no time limit. Set env.max_steps"),
    ],
)
def test_a_faulty_environment_is_named(saferl, monkeypatch, fault, words):
    monkeypatch.setattr(batch, "MAX_EPISODE_STEPS", 50)
    run = saferl(*FAULTY, f"env.kwargs.fault={fault}", "env.max_steps=null")
    assert_one_message(run, words)
    assert list(run.summary["stages"]) == ["agent"]


@pytest.mark.parametrize(("fault", "words"), [("raises", "raised RuntimeError: lost"), ("crashes", "process died")])
def test_a_fault_in_another_process_is_named(saferl, fault, words):
    keys = [f"env.kwargs.fault={fault}", f"env.kwargs.spares={os.getpid()}", "monitor.episodes=10000000", "workers=2"]
    assert_one_message(saferl(*FAULTY, *keys), words)


@pytest.mark.parametrize(
    "analysis",
    ["smc=fixed", "smc=rare smc.max_episodes=2000", "stress=mcs", "risk=bins risk.feature=obs[1]", "shield=learned"],
)
def test_no_analysis_counts_nan_as_safe(saferl, stage, analysis):
    stage(None)
    run = saferl(*FAULTY, "env.kwargs.fault=nan_cost", "disturbance.observation=0.1", *analysis.split())
    assert_one_message(run, "needs a cost at every step" if "risk" in analysis or "shield" in analysis else "is NaN")
    assert analysis.partition("=")[0] not in run.summary["stages"]


def test_a_reward_that_is_nan_is_pointed_out_where_the_formula_does_not_read_it(saferl):
    found = saferl(*FAULTY, "env.kwargs.fault=nan_reward").summary["stages"]["monitor"]
    assert found["metrics"]["satisfaction_rate"] == 1 and "return_mean" not in found["metrics"]
    assert "the reward is NaN, infinite or absent in 4 episodes" in found["summary"]


@pytest.mark.parametrize(
    ("agent", "fault", "words"),
    [
        ("dqn", "nan_reward", "gave a NaN or infinite reward"),
        ("ppo", "inf_observation", "gave a NaN or infinite observation"),
        ("ppo", "raises", "failed (RuntimeError: lost contact)"),
        ("ppo_lagrangian", "nan_cost", "needs a finite cost"),
        # One copy trains on the seed that is spared, so only the checkpoints' episodes are faulty.
        ("ppo_lagrangian agent.envs=1", "nan_cost", "needs a finite cost"),
    ],
)
def test_a_fault_in_training_is_named_and_nothing_is_cached(saferl, tmp_path, agent, fault, words):
    assert_one_message(saferl(*FAULTY, *TRAINING, *f"agent={agent}".split(), f"env.kwargs.fault={fault}"), words)
    assert not [entry for entry in (tmp_path / ".saferl/cache").iterdir() if entry.is_dir()]


@pytest.mark.parametrize(
    ("name", "words"), [("raises", "raised KeyError in raises"), ("says_left", "'left'"), ("gives_nan", "is NaN")]
)
def test_a_faulty_agent_is_named(saferl, name, words):
    assert_one_message(saferl("agent=python", f"agent.target=tests.runner.faulty.{name}"), words)


@pytest.mark.parametrize("space", [gym.spaces.MultiDiscrete([3, 2]), gym.spaces.MultiBinary(2)], ids=str)
def test_an_action_of_several_parts_is_not_rounded_or_passed_on_outside_its_space(monkeypatch, space):
    monkeypatch.setattr(Faulty, "action_space", space)
    env = Environment(Faulty)

    def play(action):
        return rollout(Loop(env, make_agent(env, lambda observation: action)), 1)

    assert play([1.0, 0]).final("action[0]") == 1
    for action in ([0.5, 0], [0, 2], [-1, 0]):
        with pytest.raises(SafeRLError, match="is not in Multi"):
            play(action)


def test_each_damaged_file_of_a_cached_agent_names_the_folder_to_delete(saferl, tmp_path):
    assert saferl(*TANK).exit_status == 0
    (folder,) = (entry for entry in (tmp_path / ".saferl/cache").iterdir() if entry.is_dir())
    for file in folder.iterdir():
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        assert_one_message(saferl(*TANK), f"Delete {folder}")
        file.write_bytes(whole)


def test_a_changed_number_in_a_trace_file_is_noticed(saferl):
    file = saferl().folder / "monitor/traces.parquet"
    number = load_traces(file)["theta"][5].tobytes()
    assert number in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(number, bytes(8)))
    with pytest.raises(SafeRLError, match="is damaged"):
        load_traces(file)


@pytest.mark.parametrize("name", ["größe (1), lr=3 #2", "[old] 100%?~"])
def test_paths_may_hold_anything(saferl, tmp_path, name):
    (folder := tmp_path / name).mkdir()
    (folder / "mäp.txt").write_text("S.G")
    (folder / "agent.py").write_text("def right(observation): return 3")
    paths = [f"env.map={name}/mäp.txt", f"agent.target={name}/agent.py:right", f"hydra.run.dir={name}/out"]
    assert saferl("env=gridworld", "agent=python", *paths).exit_status == 0
    assert read_logs(folder / "out").traces.final("col").tolist() == [2] * 4


@pytest.mark.parametrize("name", ["why?", "my%20runs"])
def test_no_store_is_made_beside_a_folder_whose_name_a_url_would_change(saferl, tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    assert_one_message(saferl("tracking.enabled=true"), "Rename the folder, or set tracking.uri")
    assert [entry.name for entry in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("keys", ["hydra.run.dir=file/out", "cache=file shield=game", "cache=file"])
def test_a_place_that_cannot_be_written_is_refused_before_any_work(saferl, tmp_path, keys):
    (tmp_path / "file").touch()
    run = saferl(*TANK, *keys.split())
    assert_one_message(run, "file")
    assert "Cannot" in run.err and "done in" not in run.err


def test_a_read_only_folder(tmp_path):
    """Root may write anywhere, so it becomes nobody once all is imported."""
    script = (
        "import os, sys, hydra._internal.utils, saferl.runner.sweep.sweep; from saferl.runner import cli\n"
        "cli.main(['--cfg', 'job'])\n"
        "if os.getuid() == 0: os.setuid(65534)\n"
        "sys.exit(cli.main(['agent=random']))"
    )
    tmp_path.chmod(0o555)
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 2 and run.stderr.count("\n") == 1
    assert "Permission denied" in run.stderr and "hydra.run.dir" in run.stderr


def test_kernels_run_where_numba_has_no_place_for_its_cache(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda value: value + 1)(1) == 2


def test_lack_of_memory_gets_a_message_and_keeps_the_finished_stages(saferl, stage):
    stage(lambda: bytearray(1 << 60))
    run = saferl("verifier=smt")
    assert_one_message(run, "needs more memory")
    assert list(run.summary["stages"]) == ["agent"]
