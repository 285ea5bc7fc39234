"""White-box models: what a user writes, and the graph that it is traced into."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core import ops
from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.errors import SafeRLError, did_you_mean, require
from saferl.core.expr import Expr, Number, as_expr, substitute, var
from saferl.core.program import Program
from saferl.envs.spaces import component_names

State = tuple[Expr, ...]
Ranges = Mapping[str, tuple[float, float]]
_RESERVED = frozenset({"obs", "action", "reward", "cost", "terminated", "truncated", "step"})


class Model(ABC):
    """An environment's dynamics in plain arithmetic and the functions of `saferl.ops`.

    Each method is called once, on symbols. A discrete action is one symbol, a continuous one a tuple of them.
    """

    #: The names of the state variables. Each is also a signal.
    state: Sequence[str]
    #: A range for each state variable. Every reset must lie inside.
    start: Ranges
    #: The ranges that maps cover. A variable left out gets its start range.
    domain: Ranges | None = None
    #: The two variables that maps show by default; otherwise the first two.
    view: tuple[str, str] | None = None
    #: True if a reset is uniform on `start`. Otherwise simulation takes its starts from the real environment.
    uniform_start: bool = False

    @abstractmethod
    def step(self, state: State, action: Any) -> Sequence[Number]:
        """The next state."""

    def observe(self, state: State) -> Sequence[Number]:
        return state

    def signals(self, state: State) -> Mapping[str, Number]:
        """More named values for formulas to use."""
        return {}

    def terminated(self, state: State) -> Number:
        """Whether the step that led to `state` ended the episode."""
        return False

    def reward(self, state: State, action: Any, next_state: State) -> "Number | None":
        """Without it, whatever needs rewards runs in the real environment."""
        return None

    def cost(self, state: State, action: Any, next_state: State) -> "Number | None":
        return None

    def coordinates(self, state: State) -> Sequence[Number]:
        """Independent linear combinations of the state, along which `verifier=reach` and `shield=game` lay grids.

        They affect only how easily a proof is found. Good ones cancel the action, or follow the system's modes.
        """
        return state

    def get_state(self, env: gym.Env[Any, Any]) -> Floats:
        """Read the real environment's state."""
        return np.array(env.unwrapped.state, np.float64)  # type: ignore[attr-defined]

    def set_state(self, env: gym.Env[Any, Any], state: Floats) -> None:
        """Put the real environment, which has been reset, into `state`."""
        env.unwrapped.state = np.array(state, np.float64)  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """A traced model. Its variables are `state_names`, `action_names` and the number of steps taken, `step`."""

    source: Model
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    start: Box
    domain: Box
    next_state: tuple[Expr, ...]
    #: Over the state; the rows of `observation_names`.
    observation: tuple[Expr, ...]
    observation_names: tuple[str, ...]
    #: The state variables and the model's own signals, over the state.
    named: Mapping[str, Expr]
    #: Every signal at position 0, over the state.
    at_start: Mapping[str, Expr]
    #: Every signal at a later position, over the state *before* it, the action and the position `step`.
    after_step: Mapping[str, Expr]

    @property
    def step_inputs(self) -> tuple[str, ...]:
        return (*self.state_names, *self.action_names, "step")

    @cached_property
    def observe(self) -> Program:
        return Program(self.state_names, self.observation)

    def index(self, name: str, setting: str) -> int:
        """The place of a state variable that the user named in `setting`."""
        require(
            name in self.state_names,
            f"{setting}: '{name}' is not a state variable. {did_you_mean(name, self.state_names)}",
        )
        return self.state_names.index(name)

    def with_ranges(self, box: Box, ranges: Ranges, setting: str) -> Box:
        """`box` with the ranges that the user gave in `setting` in place of its own."""
        low, high = box.low.copy(), box.high.copy()
        for name, ends in ranges.items():
            index = self.index(name, setting)
            low[index], high[index] = ends
        return Box(low, high)


def trace_model(
    model: Model,
    observation_space: gym.Space[Any],
    action_space: gym.Space[Any],
    max_steps: int | None,
    drift: Mapping[str, Expr] | None = None,
) -> ModelGraph:
    """`drift` is added to the named variables of each next state, and to the reward or cost if it names them."""
    try:
        return _trace(model, observation_space, action_space, max_steps, drift or {})
    except Exception as error:
        cause = str(error) if isinstance(error, SafeRLError) else f"{type(error).__name__}: {error}"
        raise SafeRLError(f"The model {type(model).__name__} cannot be used. {cause}") from error


def _trace(
    model: Model,
    observation_space: gym.Space[Any],
    action_space: gym.Space[Any],
    max_steps: int | None,
    drift: Mapping[str, Expr],
) -> ModelGraph:
    require(isinstance(observation_space, gym.spaces.Box), "A model needs a Box observation space.")
    require(isinstance(action_space, gym.spaces.Box | gym.spaces.Discrete), "A model needs Discrete or Box actions.")
    names = tuple(model.state)
    state = tuple(var(name) for name in names)
    action_names = component_names("action", action_space)
    action_vars = tuple(var(name) for name in action_names)
    action = action_vars[0] if isinstance(action_space, gym.spaces.Discrete) else action_vars

    observation_names = component_names("obs", observation_space)
    observation = _expressions(model.observe(state), len(observation_names), "observe")
    if observation_space.dtype == np.float32:
        observation = tuple(ops.float32(value) for value in observation)
    next_state = _expressions(model.step(state, action), len(names), "step")
    next_state = tuple(new + drift[name] if name in drift else new for name, new in zip(names, next_state, strict=True))

    own = {name: as_expr(value) for name, value in model.signals(state).items()}
    taken = _RESERVED & {*names, *own}
    require(not taken, f"It cannot define {', '.join(sorted(taken))}: every environment has that signal.")
    require(len({*names, *own}) == len(names) + len(own), "Two of its state variables or signals share a name.")
    named = dict(zip(names, state, strict=True)) | own

    of_state = named | dict(zip(observation_names, observation, strict=True))
    later = of_state | {"terminated": as_expr(model.terminated(state)) != 0}
    after_step = dict(zip(later, substitute(later.values(), dict(zip(names, next_state, strict=True))), strict=True))
    after_step |= dict(zip(action_names, action_vars, strict=True))
    after_step |= {"step": var("step"), "truncated": var("step") >= max_steps if max_steps else as_expr(0.0)}
    for name, method in (("reward", model.reward), ("cost", model.cost)):
        if (value := method(state, action, next_state)) is not None:
            after_step[name] = value + drift[name] if name in drift else as_expr(value)
    at_start = of_state | dict.fromkeys(("terminated", "truncated", "step"), as_expr(0.0))

    start = _box(names, model.start, "start")
    domain = _box(names, {**model.start, **(model.domain or {})}, "domain")
    return ModelGraph(
        model, names, action_names, start, domain, next_state, observation, observation_names, named, at_start,
        after_step,
    )  # fmt: skip


def _expressions(values: Iterable[Number], expected: int, method: str) -> tuple[Expr, ...]:
    expressions = tuple(as_expr(value) for value in values)
    require(len(expressions) == expected, f"Its {method} returns {len(expressions)} values, but needs {expected}.")
    return expressions


def _box(names: Sequence[str], ranges: Ranges, attribute: str) -> Box:
    require(set(ranges) == set(names), f"Its {attribute} needs one range for each of {', '.join(names)}.")
    low, high = np.array([ranges[name] for name in names], np.float64).T
    require(
        bool(np.all(np.isfinite(high - low) & (low <= high))),
        f"Each range of its {attribute} must be finite, with the lower end first.",
    )
    return Box(low, high)
