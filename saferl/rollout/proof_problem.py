"""An environment's model, a formula and disturbances, put together for a proof, or refused."""

from collections.abc import Iterator, Mapping, Sequence

import gymnasium as gym
import numpy as np

from saferl.bounds import affine
from saferl.bounds.modes import SETTLED, Modes, Reading
from saferl.bounds.rounding import FLOAT64
from saferl.core import ops
from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError, require
from saferl.core.expr import Expr, as_expr, substitute, var
from saferl.core.program import Program
from saferl.envs.conformance import RESETS, STEPS
from saferl.envs.environment import Environment
from saferl.envs.model import ModelGraph, trace_model
from saferl.rollout.noise import Noise
from saferl.rollout.settings import Disturbance
from saferl.spec.automaton import Automaton
from saferl.spec.formula import Formula

# Where a model was seen to differ from the real environment, proofs cover this many times the difference.
_MISMATCH_FACTOR = 4
SIMULATE_INSTEAD = "Check it by simulation instead, with verifier=none smc=sequential."


class Problem:
    """Its state is the model's, followed by the running sum of each budget. `horizon=None` is all time."""

    def __init__(
        self, env: Environment, formula: Formula, disturbance: Disturbance, horizon: int | None, verifier: str
    ) -> None:
        model = env.require_model(verifier)
        self.env = env
        self.formula = formula
        self.noise = Noise(disturbance, env)
        self.horizon = horizon if horizon is None or env.max_steps is None else min(horizon, env.max_steps)
        self.automaton = Automaton(formula, env.step_signals)
        self._refuse_undecidable(verifier)
        self.modes = Modes(self.automaton)
        self._refuse_vacuous()

        #: How far the real environment may differ from the model, in each signal that bears on the formula.
        self.mismatch = _covered_mismatch(model, env.model_error, formula)
        self._refuse_inexact_observations(model.observation_names)
        #: Bounds on the last inputs of `observe` and of `step`, by name. Each may lie that far from zero.
        self.observe_noise: dict[str, float] = {}
        self.step_noise: dict[str, float] = {}
        stepped = [name for name in self.mismatch if name not in model.observation_names]
        drift = _noise_variables(self.step_noise, "mismatch", stepped, self._mismatch_of(stepped))
        limit = None if horizon is None else env.max_steps
        self.model = model = trace_model(model.source, env.observation_space, env.action_space, limit, drift)
        self.state_names = (*model.state_names, *self.automaton.totals)

        blur = self._mismatch_of(model.observation_names)
        blur += 0.0 if self.noise.observation is None else self.noise.observation
        noise = _noise_variables(self.observe_noise, "noise", model.observation_names, blur)
        seen = [
            ops.float32(value + noise[name]) if name in noise else value
            for name, value in zip(model.observation_names, model.observation, strict=True)
        ]
        #: From the state to what the agent sees.
        self.observe = Program([*self.state_names, *self.observe_noise], seen)
        #: From the model's state to the state, followed by the atoms if position 0 is read.
        self.start = self._start_program()
        #: From the state, the agent's action and the new position to the next state, the end flag and the atoms.
        self.step = self._step_program()

    def _mismatch_of(self, names: Sequence[str]) -> Floats:
        return np.array([self.mismatch[name] for name in names])

    def _start_program(self) -> Program:
        names = self.model.state_names
        sums, atoms = [as_expr(0.0)] * len(self.automaton.totals), list[Expr]()
        if self.automaton.first_position == 0:
            sums = substitute(self.automaton.totals.values(), self.model.at_start)
            atoms = self._atoms(self.model.at_start, sums)
        return Program(names, [*map(var, names), *sums, *atoms])

    def _step_program(self) -> Program:
        model, totals, space = self.model, self.automaton.totals, self.env.action_space
        terms = substitute(totals.values(), model.after_step)
        sums = [var(name) + term for name, term in zip(totals, terms, strict=True)]
        ended = model.after_step["terminated"] | model.after_step["truncated"]
        outputs = [*model.next_state, *sums, ended, *self._atoms(model.after_step, sums)]

        pushes = _noise_variables(self.step_noise, "push", model.state_names, self.noise.push)
        disturbed = {name: var(name) + push for name, push in pushes.items()}
        if isinstance(space, gym.spaces.Box) and self.noise.action is not None:
            noise = _noise_variables(self.step_noise, "noise", model.action_names, self.noise.action)
            for name, low, high in zip(model.action_names, space.low.flat, space.high.flat, strict=True):
                disturbed[name] = ops.float32(ops.clip(var(name) + noise.get(name, 0.0), float(low), float(high)))
        inputs = [*self.state_names, *model.action_names, "step", *self.step_noise]
        return Program(inputs, substitute(outputs, disturbed))

    def _atoms(self, signals: Mapping[str, Expr], sums: Sequence[Expr]) -> list[Expr]:
        conditions = [atom.condition for atom in self.automaton.atoms]
        return substitute(conditions, {**signals, **dict(zip(self.automaton.totals, sums, strict=True))})

    @property
    def assumptions(self) -> list[str]:
        network = "A network is evaluated in IEEE float32, in any order of summation. Lower precision is not covered."
        return [*self.model_assumptions, network]

    @property
    def model_assumptions(self) -> list[str]:
        agreement = "exactly"
        if largest := max(self.env.model_error.get(name, 0.0) for name in self.mismatch):
            agreement = f"to {largest:.1e}; proofs cover {_MISMATCH_FACTOR} times that at every step"
        return [
            f"The model describes {self.env.name}. On {STEPS} sampled steps they agreed {agreement}, "
            f"and {RESETS} resets lay in its start box.",
            *(["Costs are never negative."] if self.formula.graph.assumes_cost else []),
        ]

    def _refuse_undecidable(self, verifier: str) -> None:
        automaton, signals = self.automaton, self.formula.signals
        require(
            not any(atom.is_python for atom in automaton.atoms),
            f"{verifier} cannot read a Python predicate. Write it as a comparison in the formula.",
        )
        self.env.check_signals(signals)
        if outside := sorted(name for name in signals if not self.env.is_compiled([name])):
            raise SafeRLError(
                f"{verifier} knows only the signals of the model, which lacks {', '.join(outside)}. "
                f"Add to the model's signals. {SIMULATE_INSTEAD}"
            )
        require(
            not automaton.has_unbounded_eventually,
            f"{verifier} cannot decide an F or U without a deadline. Give it one, as in F[0,200](...).",
        )
        require(
            not automaton.has_open_budget,
            f"{verifier} decides only budgets that cannot recover, such as total(cost) <= 25 or "
            f"total(abs(x)) <= 3. {SIMULATE_INSTEAD}",
        )
        require(
            self.noise.bounded or not self.noise.every_step,
            f"{verifier} needs bounded disturbances. Set disturbance.distribution=uniform.",
        )
        require(
            self.horizon is not None or not (signals & {"step", "truncated"} or automaton.totals),
            "A proof for all time ignores the time limit and keeps no running sums, so the formula cannot use "
            "step, truncated or total. Set verifier.horizon.",
        )

    def _refuse_inexact_observations(self, names: Sequence[str]) -> None:
        inexact = [name for name in names if name in self.formula.signals and self.mismatch[name]]
        require(
            not inexact,
            f"The model does not give {', '.join(inexact)} exactly as the environment does, so no proof can read it. "
            "Write the formula with the model's state variables or its own signals.",
        )

    def possible_readings(self, horizon: int) -> Iterator[Reading]:
        """What the formula alone allows at each position, with nothing known of its atoms. A batch of one."""
        anything = [affine.interval(0.0, 1.0)] * len(self.automaton.atoms)
        modes = np.array([self.modes.initial])
        for _ in range(self.automaton.first_position, horizon + 1):
            reading = self.modes.read(modes, anything)
            yield reading
            modes = reading.modes

    def _refuse_vacuous(self) -> None:
        require(self.automaton.can_reject(), f"No trace can violate {self.formula.text}, so a proof would be vacuous.")
        if self.horizon is None:
            return
        for modes, bad, unfinished in self.possible_readings(self.horizon):
            if bad[0] or unfinished[0]:
                return
            if modes[0] == SETTLED:
                break
        raise SafeRLError(
            f"No trace can violate {self.formula.text} within {self.horizon} steps, so a proof would be vacuous. "
            "Raise verifier.horizon."
        )


def _covered_mismatch(model: ModelGraph, seen: Mapping[str, float], formula: Formula) -> dict[str, float]:
    names = [*model.state_names, *model.observation_names, *sorted(formula.signals & {"reward", "cost"})]
    covered = {name: _MISMATCH_FACTOR * seen.get(name, 0.0) for name in names}
    sizes = np.maximum(np.abs(model.domain.low), np.abs(model.domain.high))
    for name, size in zip(model.state_names, sizes.tolist(), strict=True):
        covered[name] += FLOAT64 * size * (covered[name] > 0)
    return covered


def _noise_variables(
    bounds: dict[str, float], kind: str, names: Sequence[str], sizes: Floats | None
) -> dict[str, Expr]:
    """A variable for each name whose size is not zero. Their sizes are entered in `bounds`."""
    chosen = {} if sizes is None else {name: float(size) for name, size in zip(names, sizes, strict=True) if size}
    bounds.update({f"{kind} of {name}": size for name, size in chosen.items()})
    return {name: var(f"{kind} of {name}") for name in chosen}
