import numpy as np
import pytest

from saferl.agents.settings import PpoSettings
from saferl.agents.training.training import EPISODES_FILE
from saferl.core.errors import SafeRLError
from saferl.core.trace_file import load_traces
from saferl.runner.agent.obtain import check_agent, obtain_agent
from saferl.spec.spec import make_spec


def test_training_episodes_begin_in_the_drill_ranges_and_are_cut(cartpole, tmp_path):
    settings = PpoSettings(steps=256, envs=2, batch_size=128, starts={"x": (1.0, 2.0)}, drill_steps=5)
    spec = make_spec("G(abs(x) < 2.4)", cartpole.signals)
    agent = obtain_agent(cartpole, settings, spec, seed=0, device="cpu", workers=1, cache=tmp_path)
    traces = load_traces(agent.folder / EPISODES_FILE)
    first = traces.offsets[:-1]
    assert traces.steps.max() == 5 and 1 <= traces["x"][first].min() < 1.2 and 1.8 < traces["x"][first].max() <= 2
    assert np.abs(traces["theta"][first]).max() <= 0.05
    np.testing.assert_allclose(traces["obs[0]"], traces["x"], rtol=1e-6)


def test_a_mistyped_variable_is_refused_before_training(cartpole):
    with pytest.raises(SafeRLError, match="Did you mean 'theta'"):
        check_agent(cartpole, PpoSettings(starts={"thet": (0, 1)}))
