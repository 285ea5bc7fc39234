import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl.agents.settings import DqnSettings, PpoSettings
from saferl.agents.training.masked_dqn import MaskedDQN, MaskedNormalize, WithMask
from saferl.agents.training.sb3 import _trainable
from saferl.core.result import Verdict
from saferl.envs.factory import make_environment
from saferl.rollout.loop import Loop
from saferl.runner.agent.obtain import obtain_agent
from saferl.shield.settings import GameSettings
from saferl.shield.synthesis import make_shield
from saferl.spec.spec import make_spec
from saferl.verify.exact.exact import verify_exact

TANK = "G(level >= 1 & level <= 99) & G(switched -> G[1,2] !switched)"
SMALL = {"steps": 600, "hidden": (8,), "envs": 2, "batch_size": 64, "eval_episodes": 2}


@pytest.mark.parametrize(
    "settings",
    [
        DqnSettings(**SMALL, learning_starts=200, exploration_steps=300, gradient_steps=1),
        PpoSettings(**SMALL, n_epochs=1),
    ],
    ids=["dqn", "ppo"],
)
def test_no_training_episode_violates_and_each_shield_has_its_own_agent(settings, tmp_path):
    env = make_environment("watertank")
    spec = make_spec(TANK, env.signals)

    def obtain(shield):
        return obtain_agent(env, settings, spec, seed=0, device="cpu", workers=1, cache=tmp_path, shield=shield)

    assert obtain(None).result.metrics["training_violations"] > 0
    for mode in ("pre", "post"):
        shield = make_shield(env, spec, GameSettings(mode)).shield
        agent = obtain(shield)
        assert (agent.result.metrics["cached"], agent.result.metrics["training_violations"]) == (0, 0)
        assert verify_exact(Loop(env, agent.policy, shield=shield), spec).verdict == Verdict.PROVED
    assert obtain(shield).result.metrics["cached"] == 1


def test_masked_dqn_neither_tries_a_forbidden_action_nor_bootstraps_from_one():
    env = make_environment("watertank")
    shield = make_shield(env, make_spec(TANK, env.signals)).shield
    vector = DummyVecEnv([lambda: WithMask(_trainable(env.shielded(env.make(), shield)))])
    model = MaskedDQN(
        "MlpPolicy", MaskedNormalize(vector), policy_kwargs={"net_arch": [8]}, buffer_size=400, seed=0
    ).learn(300)
    buffer = model.replay_buffer
    masks, following = buffer.observations[:300, 0, -2:], buffer.next_observations[:300, 0]
    assert masks[np.arange(300), buffer.actions[:300, 0, 0]].all()
    assert not masks.all()
    best = model.q_net_target(torch.as_tensor(model.env.normalize_obs(following))).argmax(dim=1).numpy()
    assert following[np.arange(300), best - 2].all()
