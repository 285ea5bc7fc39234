"""Random environments, agents and formulas, with a brute force that shares no code with the verifiers.

A world's equations are written once, over a namespace of functions. Given `saferl.ops` they are its model. Given
NumPy they are its real environment, and the brute force.
"""

import math
from types import SimpleNamespace

import gymnasium as gym
import numpy as np

from saferl import ops
from saferl.agents.network_policy import NetworkPolicy, gaussian_sampler, softmax_sampler
from saferl.core.network import Activation, BoxHead, Layer, Network, Normalization
from saferl.core.traces import Traces, offsets_of
from saferl.envs.environment import Environment
from saferl.envs.model import Model
from saferl.rollout.settings import Disturbance
from saferl.spec.parser import parse
from tests.builders import random_layers
from tests.spec import definition

NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("sin", "cos", "tanh", "exp", "log", "sqrt", "floor", "where")},
    minimum=np.minimum,
    maximum=np.maximum,
    clip=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    float32=lambda x: np.float64(np.float32(x)),
)
TERMS = [
    lambda m, a, b: m.sin(3 * a),
    lambda m, a, b: m.cos(a - 2 * b),
    lambda m, a, b: m.tanh(2 * a - b),
    lambda m, a, b: m.exp(-(a**2)),
    lambda m, a, b: m.log(1.2 + m.clip(a, -1, 1)),
    lambda m, a, b: m.sqrt(abs(a) + 0.1),
    lambda m, a, b: m.floor(3 * a + 0.1) / 3,
    lambda m, a, b: a % 0.75,
    lambda m, a, b: m.minimum(a, b),
    lambda m, a, b: m.maximum(a, -b),
    lambda m, a, b: m.where(a > b + 0.1, a, -b),
    lambda m, a, b: m.where((a > 0) & ~(b >= 0.2) | (b < -0.3), 0.5, a),
    lambda m, a, b: m.where(m.floor(2 * a) == 0, b, 0.25),
    lambda m, a, b: a * m.clip(b, -1, 1),
    lambda m, a, b: a / (1.5 + b * b),
    lambda m, a, b: m.float32(a),
    lambda m, a, b: m.clip(a, -1, 1) ** 3,
]
STEP_SIGNALS = ("action", "action[0]", "reward", "cost")
#: The signal that stands for a formula's one open threshold.
LIMIT = "limit"


def pick(rng, options):
    return options[rng.integers(len(options))]


class World(Model):
    """Two variables that settle by themselves, under the agent's force and two random nonlinear terms."""

    state = ("x", "y")
    domain = {"x": (-2.0, 2.0), "y": (-2.0, 2.0)}  # noqa: RUF012

    def __init__(self, rng, max_steps):
        center, radius = rng.uniform(-0.4, 0.4, 2), pick(rng, [0.0, 1e-6, 0.02, 0.1, 0.2]) * rng.uniform(0.5, 1, 2)
        self.low, self.high = center - radius, center + radius
        self.start = dict(zip(self.state, zip(self.low, self.high, strict=True), strict=True))
        self.terms = [pick(rng, TERMS) for _ in range(4)]
        self.gains = rng.uniform(-1, 1, 8).tolist()
        self.edge = pick(rng, [9.0, 9.0, rng.uniform(-0.1, 0.6)])
        self.max_steps = max_steps
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), pick(rng, [np.float32, np.float32, np.float64]))
        self.discrete = rng.random() < 0.55
        kind, low, high = pick(rng, [np.float32, np.float64]), rng.uniform(-1, -0.2), rng.uniform(0.2, 1)
        self.action_space = gym.spaces.Box(kind(low), kind(high), (1,), kind)
        if self.discrete:
            self.action_space = gym.spaces.Discrete(int(rng.integers(2, 4)))
        self.env = Environment(lambda: gym.wrappers.TimeLimit(_Real(self), max_steps), model=self)

    def step(self, state, action, m=ops):
        (x, y), (first, second, third, _), g = state, self.terms, self.gains
        force = action - 0.75 if self.discrete else action[0]
        bent = first(m, second(m, x, y), y), third(m, y, x + force / 2)
        return 0.7 * x + 0.3 * g[0] * y + 0.15 * g[1] * bent[0], 0.6 * y + 0.25 * force + 0.15 * g[2] * bent[1]

    def observe(self, state, m=ops):
        return state[0], state[1] + 0.2 * self.terms[3](m, *state)

    def signals(self, state):
        return {"gap": state[0] - state[1]}

    def terminated(self, state):
        return state[0] * self.gains[3] + state[1] > self.edge

    def reward(self, state, action, next_state):
        return next_state[0] * self.gains[4] - state[1]

    def cost(self, state, action, next_state):
        return abs(next_state[1])

    def coordinates(self, state):
        return state[0] + self.gains[5] * state[1], state[1]

    def seen(self, state):
        return np.array(self.observe(state, NUMPY), self.observation_space.dtype)


class _Real(gym.Env):
    def __init__(self, world):
        self.world, self.observation_space, self.action_space = world, world.observation_space, world.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(self.world.low, self.world.high)
        return self.world.seen(self.state), {}

    def step(self, action):
        world, before = self.world, self.state
        self.state = after = np.array(world.step(before, np.float64(action), NUMPY))
        reward, cost = world.reward(before, action, after), world.cost(before, action, after)
        return world.seen(after), reward, bool(world.terminated(after)), False, {"cost": cost}


def random_agent(rng, world):
    """The policy and its network. Some have scores that tie, or all but tie."""
    space, activation = world.action_space, Activation(pick(rng, [1, 1, 2, 2, 3]))
    sizes = [2, *pick(rng, [(), (3,), (4,), (3, 3)]), space.n if world.discrete else 1]
    *hidden, last = random_layers(rng, sizes, activation, 2.0)
    if world.discrete and rng.random() < 0.2:
        nudge = pick(rng, [1.0, 1 + 2e-7])
        last = Layer(np.vstack([last.weight[:-1], last.weight[:1] * nudge]), np.append(last.bias[:-1], last.bias[0]))
    scaling = Normalization(rng.normal(size=2) / 4, rng.uniform(0.2, 2, 2), pick(rng, [0.5, 10.0]))
    head = None
    if not world.discrete:
        head = BoxHead(np.float64(space.low), np.float64(space.high), rng.random() < 0.5, pick(rng, [np.inf, 0.75]))
    network = Network((*hidden, last), pick(rng, [None, scaling]), head)
    sampler = None
    if rng.random() < 0.1:
        sampler = softmax_sampler(network) if world.discrete else gaussian_sampler(network, lambda inputs: 3.0)
    return NetworkPolicy("random", network, world.env, lambda batch: batch, sampler=sampler)


def random_disturbance(rng):
    size = pick(rng, [0.003, 0.03])
    kinds = [{"observation": size}, {"push": size}, {"push": {"y": size}, "observation": size}, {"action": size}]
    return Disturbance(**pick(rng, kinds) if rng.random() < 0.35 else {})


def _act(rng, world, policy, seen):
    """Ties go either way, and an agent that samples takes any action."""
    network, space, count = policy.network, world.action_space, seen.shape[1]
    if not policy.deterministic:
        return rng.integers(space.n, size=count) if world.discrete else _within(rng, space.low, space.high, count)
    if scaling := network.normalization:
        seen = np.clip((seen.T - scaling.mean) / scaling.deviation, -scaling.limit, scaling.limit).T
    values = seen.astype(np.float32)
    for layer in network.layers:
        values = layer.weight @ values + layer.bias[:, None]
        values = [values, np.maximum(values, 0), np.tanh(values), (1 + np.tanh(values / 2)) / 2][layer.activation]
    if world.discrete:
        return np.where(rng.random(count) < 0.5, values.argmax(axis=0), space.n - 1 - values[::-1].argmax(axis=0))
    values = np.clip(values, -network.head.limit, network.head.limit)
    if network.head.squash:
        return space.low + 0.5 * (np.tanh(values) + 1) * (space.high - space.low)
    return np.clip(values, space.low, space.high)


def _within(rng, low, high, count):
    """Shape (components, count). Half of the values lie at the ends."""
    low, high = np.float64(low)[:, None], np.float64(high)[:, None]
    return np.clip(low + rng.uniform(-0.5, 1.5, (len(low), count)) * (high - low), low, high)


def brute_force(rng, world, loop, steps, *, time_limit=True, count=1500):
    """Traces from all over the start box, under extreme disturbances."""
    noise, space = loop.noise, world.action_space

    def disturbed(values, sizes):
        return values if sizes is None else values + _within(rng, -sizes, sizes, count)

    def of_state(state, step):
        return {"x": state[0], "y": state[1], **world.signals(state), "obs[1]": world.seen(state)[1], "step": step}

    state, nothing = _within(rng, world.low, world.high, count), np.zeros(count)
    rows = [{**of_state(state, nothing), "terminated": nothing, **dict.fromkeys(STEP_SIGNALS, nothing + np.nan)}]
    for step in range(1, steps + 1):
        seen = disturbed(world.seen(state), noise.observation).astype(world.observation_space.dtype)
        action = _act(rng, world, loop.policy, seen)
        if noise.action is not None and world.discrete:
            action = rng.integers(space.n, size=count)
        elif noise.action is not None:
            action = np.clip(disturbed(action, noise.action), space.low, space.high)
        action, before = np.float64(action.astype(space.dtype)), disturbed(state, noise.push)
        state = np.array(world.step(before, action, NUMPY))
        of_step = action.ravel(), action.ravel(), world.reward(before, action, state), world.cost(before, action, state)
        row = {**of_state(state, nothing + step), "terminated": world.terminated(state)}
        rows.append(row | dict(zip(STEP_SIGNALS, of_step, strict=True)))
    columns = {name: np.array([row[name] for row in rows], np.float64).T for name in rows[0]}
    ends = (columns["terminated"] > 0) | ((columns["step"] == world.max_steps) & time_limit)
    kept = ends.cumsum(axis=1) - ends == 0
    signals = {name: values[kept] for name, values in columns.items()}
    return Traces(signals, offsets_of(kept.sum(axis=1)), np.arange(count), ends.any(axis=1), frozenset(STEP_SIGNALS))


def random_formula(rng, world, traces, *, clock, totals):
    """A safety formula in the form of `definition`. One of its thresholds is LIMIT, so it is monotone in that."""
    names = ["x", "y", "x", "y", "gap", "reward", "cost", "action" if world.discrete else "action[0]"]
    # NumPy's functions may differ from the model's in the last bit, and then no proof reads the observation.
    names += ["obs[1]"] * (world.env.model_error["obs[1]"] == 0)

    def atom(limit=None):
        name = pick(rng, names if limit else [*names, "terminated", *["step"] * clock])
        if name == "terminated":
            return "compare", name, "==", 1
        limit = limit or round(float(np.nanquantile(traces[name], rng.random())), 3)
        return "compare", name, pick(rng, ["<", "<=", ">", ">="]), limit

    def window():
        low = int(rng.integers(3))
        return low, low + int(rng.integers(3))

    def grow(inner):
        left, right = (inner, atom())[:: pick(rng, [1, -1])]
        other = [("X", inner), ("WX", inner), ("!", inner), ("F", window(), inner), ("G", window(), inner)]
        return pick(
            rng, [*other, ("&", left, right), ("|", left, right), ("->", left, right), ("U", window(), left, right)]
        )

    if totals and rng.random() < 0.15:
        return "total", pick(rng, ["cost", "abs(x)", "y > 0"]), pick(rng, ["<", "<="]), LIMIT
    formula = atom(LIMIT)
    for _ in range(rng.integers(4)):
        formula = grow(formula)
    return ("G", (int(rng.integers(3)), math.inf), formula) if rng.random() < 0.7 else formula


def with_limit(formula, limit):
    if isinstance(formula, tuple):
        return tuple(with_limit(part, limit) for part in formula)
    return limit if formula == LIMIT else formula


def boundary(formula, traces):
    """The loosest threshold that some trace violates, and the sign of looser ones. None if the threshold is idle."""

    def violated(limit):
        return parse(definition.text(with_limit(formula, limit))).evaluate(traces).violated.any()

    # A total may be judged early only against a constant. Elsewhere one parse serves every threshold.
    if formula[0] != "total":
        parsed = parse(definition.text(formula))

        def violated(limit):
            traces.signals[LIMIT] = np.full(traces.offsets[-1], limit)
            return parsed.evaluate(traces).violated.any()

    broken, kept = (-40.0, 40.0) if violated(-40.0) else (40.0, -40.0)
    if not violated(broken) or violated(kept):
        return None
    while abs(kept - broken) > 1e-30 and (middle := (broken + kept) / 2) not in (broken, kept):
        broken, kept = (middle, kept) if violated(middle) else (broken, middle)
    return broken, np.sign(kept - broken)


def really_violates(world, formula, counterexample):
    """Whether it starts in the start box, and violates the formula by the plain definition."""
    trace, text = counterexample.trace, definition.text(formula)
    first = int(any(name in text for name in STEP_SIGNALS))
    episode = {name: values[first:].tolist() for name, values in trace.episode(0).items()}
    start = np.array([trace["x"][0], trace["y"][0]])
    truth = definition.value(formula, episode, "truth" if trace.finished[0] else "prefix")
    return truth == definition.FALSE and np.all((world.low <= start) & (start <= world.high))
