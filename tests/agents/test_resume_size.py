from contextlib import closing

import numpy as np
from stable_baselines3 import PPO

from saferl.agents.training.lockstep import LockstepVecEnv
from saferl.agents.training.recording import TrainingLog
from saferl.agents.training.resume import Session
from saferl.envs.factory import make_environment
from saferl.envs.point_goal.settings import PointGoalSettings


def test_a_resume_file_holds_each_recorded_episode_once(tmp_path):
    env = make_environment(PointGoalSettings(evaluate_on="twin", max_steps=100))
    (best := tmp_path / "best").mkdir()
    session = Session(TrainingLog(env), best)
    with closing(LockstepVecEnv(env, 16, 1600, 0, session.log, None)) as copies:
        copies.reset()
        for _ in range(100):
            copies.step(np.zeros((16, 2), np.float32))
        session.save(PPO("MlpPolicy", copies), tmp_path / "resume")
    recorded = sum(rows.nbytes for rows, _ in session.log.episodes)
    assert len(session.log.episodes) == 16 and (tmp_path / "resume").stat().st_size < 1.5 * recorded
