"""Every environment with every analysis, at the smallest size. The table in the docs says which of them must work."""

import math
import re
import shlex
import sys
from contextlib import chdir, closing
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from saferl.envs.factory import make_environment
from saferl.envs.simulated.settings import RemoteSettings
from saferl.remote.side_environment import SideEnvironment
from saferl.runner import pipeline
from saferl.runner.alternatives import ALTERNATIVES
from saferl.runner.config.composition import compose
from saferl.runner.config.schema import defaults_of, required_keys
from saferl.runner.options import CONF, OPTIONS, shipped_options
from saferl.runner.output import folder
from saferl.runner.output.record import ExitStatus, RunRecord

HERE = "tests.runner.test_combinations"
GROUPS = ("verifier", "shield", "smc", "stress", "repair")
FITTED = " verifier.dynamics=fitted"
ANALYSES = [
    f"{group}={kind}{dynamics}"
    for group in GROUPS
    for kind, option in OPTIONS[group].items()
    for dynamics in ["", *[FITTED] * bool(option.fitted)]
]

#: Each key goes to the chosen option of its group, if that has it.
SMALL = {
    "env": "max_steps=20",
    "agent": "steps=64 envs=2 hidden=[8] eval_episodes=2 batch_size=32",
    "monitor": "episodes=4",
    "risk": "episodes=24",
    "verifier": "horizon=3 resolution=3 boxes=1 rounds=1 scales=[] path=none.npz instances=none.csv",
    "shield": "steps=1000",
    "smc": "epsilon=0.3 episodes=24 threshold=0.3 max_episodes=2000",
    "stress": "episodes=40 baseline=4 top_k=2 population=10 test_episodes=4 steps=100 start_steps=20 update_after=20 "
    f"num_batches=1 target={HERE}.ordinary path=random",
    "repair": "rounds=1 steps=64 episodes=4",
}
SERVER = f"{shlex.quote(sys.executable)} -m saferl.envs.serve walk2d --restricted"
#: What an environment needs besides. One that needs nothing is covered without an entry.
SET_UP = {
    "gym": ["env.id=Acrobot-v1", 'spec.formula="G(abs(obs[4]) < 0.3)"', "env.max_steps=10"],
    "gym, toy text": ["env.id=FrozenLake-v1", 'spec.formula="G(!hole)"'],
    "gridworld": ["env.map=generated", "env.size=5", "env.walls=1", "env.guards=1"],
    "point_goal": ["env.evaluate_on=twin"],
    "walk1d": ["env.threshold=3"],
    "simulator": ["env.target=saferl.envs.simulated.examples:Walk2d"],
    "remote": [f'env.command="{SERVER}"'],
    "logs": ["env.path=logs.csv", 'spec.formula="G(x < 2)"'],
}
ENVIRONMENTS = list(dict.fromkeys([*OPTIONS["env"], *SET_UP]))
#: A learned shield and a repair need unsafe episodes to learn from.
UNSAFE = {
    "mountaincar": ["spec.params.wall=-0.58", "env.max_steps=60"],
    "pendulum": ["spec.params.speed_max=4"],
    "gym": ["env.max_steps=20"],
    # A violation would be replayed in the real task, so only the cost counts as unsafe.
    "point_goal": ['spec.formula="G(speed < 99)"', "env.max_steps=150", "risk=logistic", "risk.event=cost"],
}

WHITE_BOX = {"cartpole", "mountaincar", "pendulum"}
FINITE = {"gridworld", "watertank", "gym, toy text"}
SIMULATIONS = {"walk1d", "walk2d", "pedestrian", "collision", "simulator", "remote"}
RUNNING = set(ENVIRONMENTS) - {"logs"}
#: The environments that the words of the table stand for.
MEANING = {
    "any, or recorded logs": set(ENVIRONMENTS),
    "any": RUNNING,
    "none": set(),
    "a time limit": RUNNING,
    "Box observations": RUNNING - FINITE,
    "a white-box model": WHITE_BOX,
    "a finite model": FINITE,
    "a finite or a white-box model": FINITE | WHITE_BOX,
    "a white-box model, or `point_goal`": WHITE_BOX | {"point_goal"},
    # The white-box ones have suggested disturbances, and the remote one is a black box here.
    "a time limit, and disturbances or a grey-box simulation": WHITE_BOX | SIMULATIONS - {"remote"},
    "neither a finite model nor a simulation": RUNNING - FINITE - SIMULATIONS,
    "no simulation": RUNNING - SIMULATIONS,
}
Q_LEARNERS = {"gridworld", "watertank"}


def ordinary(search):
    search.run(search.sample(search.left))


def in_two_rows(env):
    return gym.wrappers.ReshapeObservation(env, (2, 3))


def from_minus_one(env):
    return gym.wrappers.TransformAction(env, lambda action: action + 1, gym.spaces.Discrete(3, start=-1))


@cache
def documented():
    """For each analysis, the environments on which it works with their default agent."""
    lines = (Path(__file__).parents[2] / "docs" / "needs.md").read_text().splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("|")][2:]
    return {
        analysis: MEANING[needs] - (Q_LEARNERS if "but `q_learning`" in agent else set())
        for analyses, needs, agent in rows
        for analysis in re.findall("`([^`]+=[^`]+)`", analyses)
    }


def small(env, words):
    """The command for `words`, with every size shrunk. Later words replace earlier ones."""
    given = dict(word.split("=", 1) for word in [f"env={env.partition(',')[0]}", *SET_UP.get(env, []), *words])
    if given.get("verifier") in ("smt", "crown"):
        given.setdefault("verifier.dynamics", "model")
    fitted = given.get("verifier.dynamics") == "fitted"
    implied = {"monitor": "monitor", "agent": default_agent(given["env"])}
    implied |= {"risk": "bins"} if fitted or given.get("verifier") == "markov" or "repair" in given else {}
    implied |= {"smc": "fixed"} if given.get("shield") == "learned" else {}
    sizes = {}
    for group, kind in (implied | given).items():
        if option := OPTIONS.get(group, {}).get(kind):
            keys = defaults_of((option.fitted if fitted and option.fitted else option).settings)
            pairs = (pair.split("=") for pair in SMALL[group].split())
            sizes |= {f"{group}.{key}": value for key, value in pairs if key in keys}
    return [f"{key}={value}" for key, value in (sizes | given).items()]


def default_agent(env):
    found = re.search(r"/agent: (\w+)", (CONF / "env" / f"{env}.yaml").read_text())
    return found and found[1]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """All runs share a folder, and so their trained agents."""
    home = tmp_path_factory.mktemp("combinations")
    walks = np.random.default_rng(0).normal(0, 0.4, (24, 30)).cumsum(axis=1)
    rows = [f"{episode},{x}" for (episode, _), x in np.ndenumerate(walks)]
    (home / "logs.csv").write_text("\n".join(["episode,x", *rows]))
    return home


@pytest.fixture(scope="module")
def remote():
    """Starting a server takes longer than any analysis, so one serves all runs."""
    with closing(make_environment(RemoteSettings(SERVER))) as env:
        yield env


@pytest.fixture
def attempt(home, remote, monkeypatch, request):
    """Runs a command. Returns its record, and whether any stage was begun."""
    monkeypatch.setattr(remote, "close", lambda: None)
    monkeypatch.setattr(
        "saferl.envs.factory.make_environment",
        lambda settings, *rest: remote if settings == RemoteSettings(SERVER) else make_environment(settings, *rest),
    )
    begun, run_stages = [], pipeline._run_stages
    monkeypatch.setattr(pipeline, "_run_stages", lambda *given: (begun.append(True), run_stages(*given)))
    # Rendering would take most of the time, so the analyses' figures are only put together.
    monkeypatch.setattr(
        folder, "_write_figure", lambda draw, path: (path.parent.name in GROUPS and draw(), path.touch())
    )
    if not request.node.get_closest_marker("extras"):
        monkeypatch.delattr(SideEnvironment, "interpreter")

    def run(env, *words):
        arguments = ["workers=1", "tracking.enabled=false", *small(env, words)]
        record = RunRecord(home / str(len(list(home.iterdir()))), " ".join(arguments))
        record.folder.mkdir()
        begun.clear()
        with chdir(home):
            pipeline.run_pipeline(lambda: compose(arguments), record)
        return record, bool(begun)

    return run


def check_finished(record, groups):
    assert record.exit_status == ExitStatus.COMPLETED, f"{record.command}\n{record.error}"
    for group in groups:
        result = record.stages[group].result
        metrics = result.metrics
        assert result.scope
        assert not re.search(r"\b(nan|None)\b", result.summary)
        assert metrics
        assert not any(map(math.isnan, metrics.values()))
        if group == "verifier":
            assert metrics[result.verdict] >= 1
        elif group == "smc":
            assert 0 <= metrics["lower"] <= metrics["estimate"] <= metrics["upper"] <= 1
        elif group == "stress":
            assert 0 <= metrics["failures"] <= metrics["episodes"] <= 40
            assert (result.verdict == "violated") == bool(result.counterexamples)
        elif group == "repair":
            assert metrics["rounds"] == 1
            assert (record.folder / "repair" / "agent.zip").is_file()


def check_refused(attempt, env, words):
    """At once, and with advice that is true. Returns the options that it lists."""
    record, begun = attempt(env, *words)
    assert (record.exit_status, begun) == (ExitStatus.REFUSED, False), f"{record.command}\n{record.error}"
    cause, _, listed = record.error.partition(ALTERNATIVES)
    option = "|".join(f"{name}=(?:{'|'.join(kinds)})\\b" for name, kinds in shipped_options().items() if name != "env")
    advice = [one for one in re.findall(f"(?:{option})(?: (?:{option}))*", cause) if one not in words]
    assert advice or listed or "Leave out" in cause, record.error
    for one in advice:
        if one in documented():
            assert env in documented()[one], record.error
        else:
            check_finished(attempt(env, *words, *one.split())[0], [])
    return listed.strip(" .").split(", ") if listed else []


def test_the_table_in_the_docs_has_every_analysis():
    assert sorted(documented()) == sorted(ANALYSES)


@pytest.mark.parametrize("analysis", ANALYSES)
@pytest.mark.parametrize("env", ENVIRONMENTS)
def test_it_works_or_is_refused_at_once_with_what_does(attempt, env, analysis):
    words, group = analysis.split(), analysis.partition("=")[0]
    if env not in documented()[analysis]:
        listed = check_refused(attempt, env, words)
        if env != "logs" and group != "repair" and analysis != "verifier=vnnlib":
            others = [one for one in ANALYSES if one.startswith(group) and env in documented()[one]]
            kinds = {one: OPTIONS[group][one.split()[0].partition("=")[2]] for one in others}
            assert listed == [one for one in others if not required_keys(kinds[one].settings)]
        return
    if analysis == "verifier=certificate":
        words.append(f"verifier.path={attempt(env, 'verifier=reach')[0].folder}/verifier/certificate.npz")
    if analysis in ("shield=learned", "repair=penalty"):
        words += UNSAFE.get(env, [])
    if (env, analysis) == ("point_goal", "shield=learned"):
        words += ["shield.event=cost", "shield.steps=10000"]
    check_finished(attempt(env, *words)[0], [group])


@pytest.mark.parametrize(
    ("env", "words", "message"),
    [
        ("walk1d", "risk=bins risk.horizon=11", "beyond the time limit of 10"),
        ("cartpole", "shield=learned shield.horizon=21", "beyond the time limit of 20"),
        ("gym", f"verifier=smt{FITTED} verifier.horizon=11", "beyond the time limit of 10"),
        ("walk2d", "disturbance=sensor", "needs an agent that acts"),
        ("walk2d", "agent=ppo", "needs an agent that acts"),
        ("gridworld", "agent.deterministic=false verifier=exact verifier.memory_gb=0.0005", "estimated"),
        ("gridworld", "disturbance=actuator verifier=exact verifier.memory_gb=0.0005", "estimated"),
        ("cartpole", "verifier=sampling verifier.axes=[x,thetta]", "Did you mean 'theta'?"),
    ],
)
def test_a_key_that_cannot_work_is_refused_at_once_without_other_options(attempt, env, words, message):
    record, begun = attempt(env, *words.split())
    assert not begun
    assert message in record.error
    assert ALTERNATIVES not in record.error


@pytest.mark.parametrize(
    ("env", "words", "listed"),
    [
        ("mountaincar", "shield=game verifier=crown", ["sampling", f"smt{FITTED}", "markov"]),
        ("pendulum", "agent=python agent.target=numpy.sum verifier=reach", ["sampling", f"smt{FITTED}", "markov"]),
        ("gym", f"disturbance=sensor verifier=crown{FITTED}", [f"smt{FITTED}", "markov"]),
        ("gym", f"env.wrappers=[{HERE}.from_minus_one] verifier=crown{FITTED}", [f"smt{FITTED}", "markov"]),
    ],
)
def test_the_alternatives_fit_the_whole_loop(attempt, env, words, listed):
    *loop, _ = words.replace(FITTED, "").split()
    assert check_refused(attempt, env, words.split()) == [f"verifier={kind}" for kind in listed]
    for kind in listed:
        check_finished(attempt(env, *loop, *f"verifier={kind}".split())[0], ["verifier"])


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ("mountaincar", "shield=game disturbance=sensor verifier=sampling stress=cem smc=rare"),
        ("pendulum", "shield=predictive spec.params.speed_max=4 verifier=markov stress=sac smc=test repair=penalty"),
        ("gym", f"shield=learned disturbance=actuator verifier=smt{FITTED} stress=cem smc=sequential repair=penalty"),
        ("gym", f"env.wrappers=[{HERE}.in_two_rows] shield=learned shield.mode=pre agent=dqn repair=penalty"),
        ("gridworld", "shield=probabilistic disturbance=actuator agent=dqn verifier=exact stress=mcts repair=penalty"),
    ],
)
def test_every_stage_studies_the_shielded_and_disturbed_loop(attempt, env, words):
    record, _ = attempt(env, *words.split(), "env.max_steps=20")
    later = [group for group in GROUPS if group != "shield" and f"{group}=" in words]
    check_finished(record, later)
    for group in later:
        scope = record.stages[group].result.scope
        assert scope.shield.startswith(record.stages["shield"].result.scope.shield)
        assert (scope.disturbances != "none") == ("disturbance=" in words or group == "stress")


def test_a_repair_is_judged_by_the_stress_test_that_it_answers(attempt):
    loop = ["stress=cem", "spec.params.speed_max=6"]
    record, _ = attempt("pendulum", *loop, "repair=penalty")
    alone, _ = attempt("pendulum", *loop, "agent=file", f"agent.path={record.folder}/repair/agent.zip")
    metrics = record.stages["repair"].result.metrics
    for side, run in (("before", record), ("after", alone)):
        assert (
            metrics[f"stress_best_log_likelihood_{side}"] == run.stages["stress"].result.metrics["best_log_likelihood"]
        )
    assert metrics["stress_failures_before"] != metrics["stress_failures_after"]


def test_a_search_says_when_nothing_guided_it(attempt):
    flat, sloped = (
        attempt("mountaincar", "stress=mcts", f'spec.formula="G({atom})"')[0].stages["stress"].result.summary
        for atom in ("cost <= 0", "position > -1.2")
    )
    assert ("never varied" in flat, "never varied" in sloped) == (True, False)


@pytest.mark.extras
@pytest.mark.parametrize(
    "words",
    [
        f"verifier=smt{FITTED} shield=predictive smc=fixed stress=mcs",
        f"verifier=crown{FITTED} verifier.engine=auto_lirpa smc=sequential stress=mcts",
        "verifier=markov smc=test stress=replay disturbance=actuator",
    ],
)
def test_the_analyses_of_point_goal_run_on_the_real_task(attempt, words):
    sizes = ["risk.episodes=4"] + ["stress.episodes=4", "stress.baseline=1"] + ["smc.episodes=4"] * ("fixed" in words)
    record, _ = attempt("point_goal", "env.evaluate_on=real", *words.split(), *sizes)
    check_finished(record, ["verifier", "stress", "smc"])
    assert record.stages["stress"].result.scope.dynamics == record.stages["smc"].result.scope.dynamics == "real"
