"""`verifier=crown` on fitted dynamics: bounds on a quantity of `A o + B mu(o) + c`, over a box of observations."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.bounds.crown import Crown
from saferl.bounds.graph import enclose
from saferl.bounds.linear import LinearBounds
from saferl.bounds.lirpa import Lirpa, start_worker
from saferl.core.arrays import Floats
from saferl.core.box import Box
from saferl.core.device import choose_device
from saferl.core.errors import require
from saferl.core.program import Program
from saferl.core.result import Result, Verdict
from saferl.envs.environment import Environment
from saferl.risk.features import LIDAR, Features
from saferl.risk.labels import state_signals
from saferl.risk.risk import Risk
from saferl.rollout.loop import Loop
from saferl.rollout.noise import Noise
from saferl.rollout.settings import Disturbance
from saferl.verify.controller import Bounder, Controller
from saferl.verify.fitted.boxes import UNDETERMINED, Answer, check_boxes, check_center
from saferl.verify.fitted.model import LocalFit, Transitions
from saferl.verify.fitted.settings import FittedCrownSettings
from saferl.verify.fitted.smt import CONSTANT_RISK
from saferl.verify.refusals import refuse_shield

_NO_MARGIN = "auto_LiRPA's bounds carry no rounding margin."


def check_fitted_crown(env: Environment, disturbance: Disturbance, settings: FittedCrownSettings) -> Features | None:
    """The quantity to bound, or None for the risk."""
    require(
        isinstance(env.observation_space, gym.spaces.Box)
        and isinstance(env.action_space, gym.spaces.Box | gym.spaces.Discrete)
        and set(env.observation_names).issubset(env.default_signals),
        "verifier=crown with fitted dynamics needs a Box of at most 256 observations, and Box or Discrete actions. "
        "Use verifier=markov.",
    )
    noise = Noise(disturbance, env)
    require(
        noise.observation is None and noise.action is None,
        "With fitted dynamics, verifier=crown does not cover noise on observations or actions. Use verifier=markov.",
    )
    check_center(settings, env.observation_names)
    known = state_signals(env.default_signals, env.step_signals)
    text = settings.quantity or (f"top{settings.top_k}({LIDAR})" if f"{LIDAR}[0]" in known else None)
    return None if text is None else Features.of([text], known, "verifier.quantity")


def verify_fitted_crown(
    loop: Loop, risk: Risk, settings: FittedCrownSettings | None = None, *, device: str = "auto"
) -> Result:
    """`risk` holds episodes of `loop`. A box holds if it is wholly safe, and fails if it is wholly unsafe."""
    settings = settings or FittedCrownSettings()
    refuse_shield(loop.shield is not None)
    quantity = check_fitted_crown(loop.env, loop.disturbance, settings)
    with ExitStack() as cleanup:
        bounder: Bounder = partial(Crown, method=settings.method, device=choose_device(device))
        if peer := settings.engine == "auto_lirpa":
            bounder = partial(Lirpa, cleanup.enter_context(start_worker(settings.python)), method=settings.method)
        controller = Controller(loop, loop.policy, bounder)
        result = check_boxes(_Bounds(loop.env, controller, risk, quantity, settings), risk, settings)
    return replace(result, assumptions=[*result.assumptions, *controller.assumptions, *[_NO_MARGIN] * peer])


class _Bounds:
    def __init__(
        self,
        env: Environment,
        controller: Controller,
        risk: Risk,
        given: Features | None,
        settings: FittedCrownSettings,
    ) -> None:
        self._controller, self._blind = controller, False
        if given is None:
            model = risk.logistic()
            self._program = Program(model.features.signals, [model.log_odds_of_signals()])
            self._limit, self._blind = math.log(settings.p0 / (1 - settings.p0)), not model.weights.any()
            claim = f"the risk stays below {settings.p0:g}"
        else:
            self._program, self._limit = given.program, settings.threshold
            claim = f"{given.texts[0]} stays below {settings.threshold:g}"
        self.claim, self.failure = claim, "wholly unsafe"
        self.names: Sequence[str] = env.observation_names
        traces = risk.labels.traces
        states, targets, actions = (
            np.column_stack([traces[name] for name in names])
            for names in (self.names, self._program.inputs, env.action_names)
        )
        if controller.discrete:
            actions = np.equal(actions, np.array(controller.actions)).astype(np.float64)
        self.data = Transitions.of(risk.labels, states, targets, settings.horizon, actions)

    def quantity(self, targets: Floats) -> Floats:
        values: Floats = self._program(targets.T)[0]
        return values

    def decide(self, box: Box, fit: LocalFit, error: float, seconds: float) -> Answer:
        if self._blind:
            return Answer(Verdict.UNKNOWN, CONSTANT_RISK)
        if isinstance(bounds := self._controller.bounds, LinearBounds):
            bounds.deadline = time.monotonic() + seconds
        size, ranges = len(box.low), []
        observation = affine.box(box.low[:, None], box.high[:, None], size).rows()
        for action in self._actions(observation):
            inputs = affine.stack([*observation, *action], size, 1)
            if not (inputs.finite.all() and fit.covers(Box(inputs.low[:, 0], inputs.high[:, 0]))):
                return Answer(Verdict.UNKNOWN, UNDETERMINED)
            (value,) = enclose(self._program, _image(fit, inputs).rows())
            ranges += [value.low.item(), value.high.item()]
        low, high = float(np.min(ranges)) - error, float(np.max(ranges)) + error
        details = {"lower": low, "upper": high}
        if high < self._limit or low >= self._limit:
            return Answer(Verdict.HOLDS_ON_FIT if high < self._limit else Verdict.FAILS_ON_FIT, details=details)
        if low + error < self._limit <= high - error:
            return Answer(Verdict.UNKNOWN, "the bounds straddle the threshold: lower verifier.radius", details)
        reason = "the bounds lie within the fit's error of the threshold: change verifier.samples or risk.episodes"
        return Answer(Verdict.UNKNOWN, reason, details)

    def _actions(self, observation: list[Affine]) -> list[list[Affine]]:
        """The continuous action, or each discrete one that is possible, one-hot."""
        controller, size = self._controller, len(observation)
        if not controller.discrete:
            return [controller.continuous(observation, size, 1)]
        possible = [choice.possible[0] for choice in controller.choices(observation, size, 1)]
        return [list(map(affine.constant, row)) for row in np.eye(len(possible))[possible]]


def _image(fit: LocalFit, inputs: Affine) -> Affine:
    """Keeps the dependence of the action on the observation, which intervals would lose."""
    sizes, offset = np.abs(fit.matrix), fit.offset[:, None]
    generators = None if inputs.generators is None else fit.matrix @ inputs.generators
    terms = len(inputs.center) * (sizes @ inputs.magnitude + np.abs(offset))
    return affine.linear_form(fit.matrix @ inputs.center + offset, generators, sizes @ inputs.radius, terms=terms)
