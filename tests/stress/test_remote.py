import shlex
import shutil
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from saferl.core.errors import SafeRLError
from saferl.envs.factory import make_environment
from saferl.envs.serve import simulator_calls
from saferl.envs.simulated.examples import Pedestrian
from saferl.envs.simulated.settings import RemoteSettings
from saferl.rollout.engine import rollout
from saferl.search.problem import same_traces
from saferl.stress.settings import CemSettings, McsSettings, ReplaySettings
from saferl.stress.stress import stress
from tests.stress.simulations import NO_EVENT, SeededWalk, loop_of

HERE = Path(__file__).parent
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js, for a server in another language")


def served(*words, servers=1):
    return closing(make_environment(RemoteSettings(shlex.join(map(str, words)), servers=servers)))


python_server = partial(served, sys.executable, "-m", "saferl.envs.serve")


@needs_node
def test_several_javascript_servers_give_what_the_local_walk_gives():
    settings = CemSettings(episodes=2000, top_k=2)
    local = stress(loop_of("walk1d"), NO_EVENT, settings, workers=1)
    with served("node", HERE / "walk_server.js", servers=3) as env:
        remote = stress(loop_of(env), NO_EVENT, settings, workers=2)
        assert same_traces(rollout(loop_of(env), 700, workers=2), rollout(loop_of("walk1d"), 700))
    assert remote.verdict == "violated"
    assert remote.metrics == local.metrics


def test_only_the_owner_of_the_secret_replays_a_restricted_failure(tmp_path):
    (secret := tmp_path / "secret").write_text("a phrase that is long enough\n")
    with python_server("walk1d", "--kwargs", '{"threshold": 6}', "--restricted", "--secret", secret) as env:
        assert "x" not in env.signals
        found = stress(loop_of(env), NO_EVENT, McsSettings(episodes=500, top_k=1))
        found.counterexamples[0].save(tmp_path / "failure.json")
        again = ReplaySettings(path=str(tmp_path / "failure.json"))
        assert stress(loop_of(env), NO_EVENT, again).metrics["exact"] == 1
    with python_server("walk1d", "--kwargs", '{"threshold": 6}', "--secret", secret) as env:
        owners = stress(loop_of(env), NO_EVENT, again)
    assert owners.metrics["best_log_likelihood"] == found.metrics["best_log_likelihood"]
    assert owners.counterexamples[0].trace["x"][-1] >= 6


def test_a_restricted_server_reveals_likelihood_distance_and_flags_alone():
    def first_step(secret):
        calls = simulator_calls(Pedestrian, restricted=True, secret=secret)
        assert (calls["describe"]()["observed"], calls["describe"]()["step_size"]) == ((), 0)
        calls["reset"](seeds=np.arange(5))
        return calls["step"](episodes=np.arange(5), seeds=np.arange(5))

    assert first_step(None).keys() == {"log_prob", "distance", "event", "terminal"}
    drawn = [tuple(first_step(secret)["log_prob"]) for secret in (None, b"one", b"other", b"one")]
    assert len(set(drawn)) == 3
    assert drawn[1] == drawn[3]


def test_a_restricted_server_keeps_errors_and_prints_in_its_log(tmp_path, capfd):
    target, log = f"{sys.modules[SeededWalk.__module__].__file__}:SeededWalk", tmp_path / "log"
    with pytest.raises(SafeRLError, match="only in its --log") as raised:
        python_server(target, "--kwargs", '{"crashes": true}', "--restricted", "--log", log)
    assert "state 1234" not in str(raised.value) + capfd.readouterr().err
    assert "hidden state 1234" in log.read_text()


@needs_node
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon: 10", "horizon: 'soon'", "describe is wrong at horizon"),
        ("capacity:", "capcity:", "describe is wrong at capcity"),
        ("log_prob, distance, event", "log_prob, event", "needs 'distance'"),
        ("(x) => x >= 10", "(x) => null", "must be true or false"),
        ("let places", "process.exit(3); let places", "exit status 3"),
    ],
)
def test_a_faulty_server_is_named(tmp_path, old, new, message):
    (tmp_path / "server.js").write_text((HERE / "walk_server.js").read_text().replace(old, new))
    with pytest.raises(SafeRLError, match=message):
        served("node", tmp_path / "server.js")
