"""The exact verifier, both finite shields and the intervals, against a walk over every episode of a random table."""

import itertools
import math
from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from saferl.agents.q_table import QTable
from saferl.core.errors import SafeRLError
from saferl.envs.environment import Environment
from saferl.envs.finite.env import FiniteEnv
from saferl.finite import formula_table
from saferl.finite.model import Digit
from saferl.finite.table import Outcome, TableModel
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.settings import GameSettings, ProbabilisticSettings
from saferl.shield.synthesis import make_shield
from saferl.smc.settings import SequentialSettings
from saferl.smc.smc import smc
from saferl.spec.spec import make_spec
from saferl.verify.exact.exact import verify_exact
from saferl.verify.exact.settings import ExactSettings
from tests.soundness.worlds import pick
from tests.spec import definition

STATES, ACTIONS = 6, 2
VALUES = {"x": 3, "y": 2, "cost": 2, "action": 2, "terminated": 2, "truncated": 2, "step": 4}


class Table:
    """A history is a start state followed by (action, outcome) pairs."""

    def __init__(self, rng):
        self.limit, ending = int(rng.integers(1, 5)), pick(rng, [0.0, 0.1, 0.1, 0.4, 1.0])
        self.starts = np.zeros(STATES)
        self.starts[rng.choice(STATES, 2, replace=False)] = pick(rng, [(1.0, 0.0), (0.3, 0.7)])
        self.outcomes = {
            pair: [
                Outcome(chance, int(rng.integers(STATES)), self._signals(rng, ending))
                for chance in rng.dirichlet(np.ones(rng.integers(1, 3)))
            ]
            for pair in itertools.product(range(STATES), range(ACTIONS))
        }
        x, y = np.arange(3.0), np.arange(2.0)
        digits = [Digit(1, {"x": x, "obs[0]": x}), Digit(3, {"y": y, "obs[1]": y})]
        model = TableModel(digits, "ab", lambda *pair: self.outcomes[pair], self.starts)
        self.env = Environment(lambda: gym.wrappers.TimeLimit(FiniteEnv(model, [3, 2], None), self.limit))

    @staticmethod
    def _signals(rng, ending):
        return {"reward": 0.0, "cost": float(rng.random() < 0.3), "terminated": float(rng.random() < ending)}

    def state(self, history):
        return history[-1][1].target if len(history) > 1 else history[0]

    def ended(self, history):
        return len(history) > 1 and (len(history) > self.limit or history[-1][1].signals["terminated"])

    def violated(self, formula, history):
        """By the definition: the episode is over and fails, or it is a bad prefix."""
        states = [history[0], *(outcome.target for _, outcome in history[1:])]
        episode = {
            "x": [state % 3 for state in states],
            "y": [state // 3 for state in states],
            "step": range(len(states)),
            "truncated": [step == self.limit for step in range(len(states))],
            "action": [math.nan, *(action for action, _ in history[1:])],
            **{name: [0, *(outcome.signals[name] for _, outcome in history[1:])] for name in ("cost", "terminated")},
        }
        first = any(name in definition.text(formula) for name in ("cost", "action"))
        episode = {name: values[first:] for name, values in episode.items()}
        return definition.value(formula, episode, "truth" if self.ended(history) else "prefix") == definition.FALSE

    def risk(self, formula, choose, steps=None):
        """`choose(history, risks)` gives the risk of a history from that of each action."""

        def walk(history):
            if self.ended(history) or len(history) - 1 == steps:
                return float(self.violated(formula, history))
            outcomes = (self.outcomes[self.state(history), action] for action in range(ACTIONS))
            risks = [sum(one.chance * walk((*history, (a, one))) for one in row) for a, row in enumerate(outcomes)]
            return choose(history, np.array(risks))

        return sum(chance * walk((state,)) for state, chance in enumerate(self.starts) if chance)

    def allowed(self, shield, history):
        state = np.array([[history[0]]])
        memory = shield.start(state)
        for action, outcome in history[1:]:
            state, signals = np.array([[outcome.target]]), {**outcome.signals, "action": action}
            memory = shield.advance(memory, np.array([action]), state, np.array([[signals[s]] for s in shield.signals]))
        return shield.allowed(memory, state)[0]


def random_formula(rng, depth=3):
    kind = pick(rng, ["G", "G", "F", "U", "&", "|", "|", "->", "!", "X", "WX", "atom"]) if depth else "atom"
    if kind == "atom":
        name = pick(rng, [*VALUES, "x", "x", "y", "cost", "action", "total"])
        relation = pick(rng, list(definition.RELATIONS))
        if name == "total":
            return "total", pick(rng, list(definition.SUMMANDS)), relation, int(rng.integers(4))
        return "compare", name, relation, int(rng.integers(VALUES[name]))
    operands = [random_formula(rng, depth - 1) for _ in range(2 if kind in ("U", "&", "|", "->") else 1)]
    low = int(rng.integers(3))
    window = pick(rng, [(0, math.inf), (low, math.inf), (low, low + 1), (0, low)])
    return (kind, window, *operands) if kind in ("G", "F", "U") else (kind, *operands)


def random_agent(rng, table):
    """The policy, and its chance of each action in each state if both are allowed. Values often tie."""
    values, epsilon = rng.integers(2, size=(STATES, ACTIONS)) * 1.0, pick(rng, [0.0, 0.0, 0.25])
    chances = (1 - epsilon) * np.eye(ACTIONS)[values.argmax(axis=1)] + epsilon / ACTIONS
    return QTable(table.env, 2, np.arange(STATES), values, epsilon), chances


def with_noise(risks, noise):
    return (1 - noise) * risks + noise * risks.mean()


@pytest.fixture(autouse=True)
def few_memories(monkeypatch):
    """A total that grows for ever is then soon followed with a clock instead."""
    monkeypatch.setattr(formula_table, "MAX_MEMORIES", 400)


def tally(check, seeds):
    """Four formulas on each seed's table. `check` yields what it met."""
    counts = Counter()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        table = Table(rng)
        for _ in range(4):
            formula = random_formula(rng)
            counts.update(check(rng, table, pick(rng, [formula, ("G", (0, math.inf), formula)])))
    print(counts)
    return counts


def check_exact(rng, table, formula):
    (policy, chances), noise, steps = random_agent(rng, table), pick(rng, [0, 0, 0.2]), pick(rng, [None, 1, 2])
    loop, spec = Loop(table.env, policy, Disturbance(action=noise)), make_spec(definition.text(formula))
    try:
        result = verify_exact(loop, spec, ExactSettings(horizon=steps or "episode"))
    except SafeRLError as refusal:
        assert "states of memory" in str(refusal) or not table.risk(formula, lambda history, risks: risks.max())
        return
    risk = table.risk(formula, lambda history, risks: chances[table.state(history)] @ with_noise(risks, noise), steps)
    assert result.metrics["violation_probability"] == pytest.approx(risk, abs=1e-12)
    assert result.verdict == ("violated" if risk else "proved")
    yield str(result.verdict)
    if 0.01 < risk < 0.99 and steps is None:
        settings = SequentialSettings(epsilon=0.04, kappa=1e-5)
        found = smc(loop, spec, settings, seed=int(rng.integers(10**6)), workers=1).metrics
        assert found["lower"] <= risk <= found["upper"]
        yield "intervals"


def check_shield(rng, table, formula):
    mode, noise, spec = pick(rng, ["pre", "post"]), pick(rng, [0, 0, 0.2]), make_spec(definition.text(formula))
    sure = not noise and rng.random() < 0.7
    settings = GameSettings(mode) if sure else ProbabilisticSettings(mode, horizon=2, threshold=rng.random() / 2)
    try:
        shield, result = make_shield(table.env, spec, settings, Disturbance(action=noise), workers=1)
    except SafeRLError as refusal:
        assert any(cause in str(refusal) for cause in ("unrealizable", "vacuous", "safety formula", "states of memory"))
        return
    allowed, (policy, chances) = partial(table.allowed, shield), random_agent(rng, table)

    def extreme(best):
        return table.risk(formula, lambda history, risks: best(with_noise(risks, noise)[allowed(history)]))

    def shielded(history, risks):
        # With two actions, either mode takes the other one.
        passes = allowed(history)
        return (chances[table.state(history)] if passes.all() else passes) @ with_noise(risks, noise)

    promised = (0, 0) if sure else (result.metrics["best_case_risk"], result.metrics["remaining_risk"])
    assert (extreme(min), extreme(max)) == pytest.approx(promised, abs=1e-12)
    other = pick(rng, [formula, ("G", (0, math.inf), ("compare", "x", "!=", 1))])
    found = verify_exact(Loop(table.env, policy, Disturbance(action=noise), shield), make_spec(definition.text(other)))
    assert found.metrics["violation_probability"] == pytest.approx(table.risk(other, shielded), abs=1e-12)
    bare = table.risk(formula, lambda history, risks: with_noise(risks, noise).max())
    yield shield.name, "needed" if bare > promised[1] + 1e-9 else "idle"


def test_exact_probabilities_are_those_of_every_path(seeds):
    counts = tally(check_exact, chosen := seeds(40))
    assert min(counts["proved"], counts["violated"], 8 * counts["intervals"]) > len(chosen)


def test_shields_promise_what_every_path_bears_out(seeds):
    counts = tally(check_shield, chosen := seeds(60))
    assert min(counts["game", "needed"], counts["probabilistic", "needed"]) > len(chosen) / 10
