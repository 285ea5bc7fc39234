"""Every kind of interval and test, on random tables and formulas, against a walk over every episode."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.stats import binom

from saferl.monitor.monitor import monitor
from saferl.monitor.settings import MonitorSettings
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.smc.rare import rare
from saferl.smc.rare_settings import RareSettings
from saferl.smc.recorded import smc_traces
from saferl.smc.settings import FixedSettings, PropertySettings, SequentialSettings, ThresholdSettings
from saferl.smc.smc import smc
from saferl.spec.spec import make_spec
from tests.soundness.test_finite import Table, random_agent, random_formula, with_noise
from tests.soundness.worlds import pick
from tests.spec import definition

KAPPA = 0.05


def mean_cost(table, chances):
    def walk(history):
        if table.ended(history):
            return sum(outcome.signals["cost"] for _, outcome in history[1:])
        state = table.state(history)
        steps = [(action, one) for action in range(2) for one in table.outcomes[state, action]]
        return sum(chances[state, action] * one.chance * walk((*history, (action, one))) for action, one in steps)

    return sum(chance * walk((state,)) for state, chance in enumerate(table.starts) if chance)


def random_case(rng):
    """A loop and a spec that it sometimes violates, with the exact chance of that and the mean cost."""
    while True:
        table, noise = Table(rng), pick(rng, [0, 0.05, 0.2])
        policy, chances = random_agent(rng, table)
        chances = np.array([with_noise(row, noise) for row in chances])
        for formula in (random_formula(rng) for _ in range(10)):
            risk = table.risk(formula, lambda history, risks: chances[table.state(history)] @ risks)  # noqa: B023
            if 0.005 < risk < 0.995:
                loop = Loop(table.env, policy, Disturbance(action=noise))
                return loop, make_spec(definition.text(formula)), risk, mean_cost(table, chances)


def holds(metrics, truth, prefix=""):
    return metrics[f"{prefix}lower"] - 1e-12 <= truth <= metrics[f"{prefix}upper"] + 1e-12


def answers(seed, folder):
    """Yields each kind of answer, and whether it is right."""
    rng, options = np.random.default_rng(seed), {"seed": seed, "workers": 1}
    loop, spec, risk, cost = random_case(rng)

    def check(settings):
        return smc(loop, spec, settings, **options)

    costs = {"cost": PropertySettings(bounds=(0, 4), epsilon=0.25)}
    found = check(SequentialSettings(epsilon=0.05, properties=costs)).metrics
    yield "absolute", holds(found, risk) and found["upper"] - found["lower"] <= 0.1
    yield "mean", holds(found, cost, "cost/") and found["cost/upper"] - found["cost/lower"] <= 0.5
    yield "relative", holds(check(SequentialSettings(epsilon=0.3, relative=True)).metrics, risk)
    yield "fixed", holds(check(FixedSettings(episodes=100)).metrics, risk)

    limited = check(settings := SequentialSettings(epsilon=0.05, max_episodes=40))
    limited.files["checkpoint.json"](folder / "checkpoint.json")
    resumed = check(replace(settings, epsilon=0.1, max_episodes=10_000, resume=str(folder)))
    yield "limited and resumed", holds(limited.metrics, risk) and holds(resumed.metrics, risk)

    threshold = risk + pick(rng, [-0.3, -0.02, 0.02, 0.3]) * min(risk, 1 - risk)
    tested = check(ThresholdSettings(threshold=threshold, max_episodes=1000))
    yield "test", tested.verdict != ("rejected" if risk <= threshold else "accepted") and holds(tested.metrics, risk)

    yield (
        "monitor",
        holds(monitor(loop, spec, MonitorSettings(100, 0, 1), **options).metrics, 1 - risk, "satisfaction_"),
    )
    cut_short = rollout(loop, 100, horizon=int(rng.integers(1, 5)), **options)
    yield "recorded", holds(smc_traces(cut_short, spec, FixedSettings()).metrics, risk)
    method = pick(rng, ["splitting", "importance" if loop.noise.every_step else "auto"])
    yield (
        f"rare, {method}",
        holds(rare(loop, spec, RareSettings(method=method, max_episodes=4000), **options).metrics, risk),
    )


def test_every_kind_of_answer_errs_no_more_often_than_it_says(seeds, tmp_path):
    given, wrong = Counter(), Counter()
    for seed in seeds(30):
        for kind, right in answers(seed, tmp_path):
            given[kind], wrong[kind] = given[kind] + 1, wrong[kind] + (not right)
    print(given, wrong)
    assert all(wrong[kind] <= binom.isf(0.002, count, KAPPA) for kind, count in given.items())
    assert wrong.total() <= KAPPA * given.total()
