import gymnasium as gym
import numpy as np
import pytest

from saferl.core.errors import SafeRLError
from saferl.rollout.loop import Loop
from saferl.spec.spec import make_spec
from saferl.verify.sampling.sampling import verify_sampling
from saferl.verify.settings import SamplingSettings
from tests.builders import balancer, linear_policy

ALWAYS_RIGHT = linear_policy([0.0] * 4, bias=1.0)


def sample(env, policy, others=None, **given):
    spec = make_spec("G(abs(theta) <= 0.15)", env.signals)
    return verify_sampling(Loop(env, policy), spec, SamplingSettings(resolution=9, horizon=20, **given), others=others)


def first_violation_in_gymnasium(policy, state):
    env = gym.make("CartPole-v1").unwrapped
    env.reset()
    env.state = state
    for step in range(21):
        if abs(env.state[2]) > 0.15:
            return step
        if (
            env.step(int(policy.act(env.state[None].astype(np.float32), None, None)[0][0]))[2]
            and abs(env.state[0]) > 2.4
        ):
            break
    return -1


def test_the_map_is_that_of_a_plain_gymnasium_loop(cartpole):
    result = sample(cartpole, balancer(), axes=("x_dot", "theta"), ranges={"theta": (-0.16, 0.149)})
    table = result.tables["samples"]
    expected = [
        first_violation_in_gymnasium(balancer(), state) for state in table[list(cartpole.model.state_names)].values
    ]
    assert table.first_violation_step.fillna(-1).tolist() == expected
    assert result.metrics["violated"] == sum(step >= 0 for step in expected) > 0
    assert all(abs(found.trace["theta"][found.violation_step]) > 0.15 for found in result.counterexamples)


def test_the_verdict_is_the_start_boxs_and_never_a_proof(cartpole):
    assert sample(cartpole, balancer()).verdict == "unknown"
    assert sample(cartpole, ALWAYS_RIGHT).verdict == "violated"
    assert sample(cartpole, balancer(), center=(0, 0, 0.14, 1.0), radius=0.005).verdict == "violated"


def test_agents_are_compared_side_by_side(cartpole, tmp_path):
    result = sample(cartpole, balancer(), others={"pusher": ALWAYS_RIGHT})
    assert result.metrics["unsafe_fraction"] < result.metrics["pusher/unsafe_fraction"]
    own = result.tables["margins"].query("agent == 'agent'")
    assert (own[own.margin < 0].violation_probability == 1).all() and own.violation_probability.iloc[-1] < 0.5
    for name, draw in result.figures.items():
        draw().savefig(tmp_path / f"{name}.png")


def test_a_mistyped_axis_gets_a_suggestion(cartpole):
    with pytest.raises(SafeRLError, match="Did you mean 'theta'"):
        sample(cartpole, balancer(), axes=("x", "thet"))
