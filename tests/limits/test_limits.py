import json
import os
import re
import subprocess
import sys

import pytest

from saferl.core.errors import SafeRLError
from saferl.runner.config.composition import compose
from tests.limits import cases


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    # Each thread's stack and buffers count against the cap, so their number must not depend on the machine.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ARROW_IO_THREADS"), "1")
    run = subprocess.run(
        [sys.executable, cases.__file__], cwd=tmp_path_factory.mktemp("limits"), capture_output=True, text=True,
        check=False, env=os.environ | threads | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
    )  # fmt: skip
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_under_a_cap_on_memory_large_inputs_pass_and_larger_ones_are_refused(outcomes):
    for name, (_, _, too_large, words) in cases.CASES.items():
        within, past = outcomes[name]
        assert within is None, name
        assert too_large is None or words in (past or ""), (name, past)


@pytest.mark.parametrize(
    ("choice", "key", "most"),
    [
        ("", "workers", 1024),
        ("agent=dqn", "agent.buffer_size", 10**8),
        ("agent=ppo", "agent.envs", 16_384),
        ("agent=ppo agent.envs=100", "agent.n_steps", 10**6),
        ("verifier=sampling verifier.resolution=100", "verifier.repeats", 5000),
        ("stress=cem", "stress.population", 10**5),
        ("stress=mcs", "stress.baseline", 10**4),
        ("smc=rare", "smc.max_episodes", 10**8),
        ("smc=fixed", "smc.keep_traces", 10**5),
    ],
)
def test_a_setting_is_refused_just_past_its_limit(choice, key, most):
    compose([*choice.split(), f"{key}={most}"])
    with pytest.raises(SafeRLError, match=f"{re.escape(key)} .*{most:,}"):
        compose([*choice.split(), f"{key}={most + 1}"])
