"""The closed loop that every analysis studies."""

from dataclasses import dataclass, field

from saferl.core.policy import Policy
from saferl.core.result import Scope
from saferl.core.shield import Shield
from saferl.envs.environment import Environment
from saferl.envs.point_goal.environment import is_twin
from saferl.rollout.noise import Noise
from saferl.rollout.settings import Disturbance


@dataclass(frozen=True, eq=False)
class Loop:
    env: Environment
    policy: Policy
    disturbance: Disturbance = field(default_factory=Disturbance)
    shield: Shield | None = None
    noise: Noise = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise", Noise(self.disturbance, self.env))
        if self.shield is not None:
            self.env.check_shield(self.shield)

    def scope(self, *, region: str | None = None, horizon: int | None = None, compiled: bool = False) -> Scope:
        """By default: whole episodes from the start distribution, in the real environment."""
        limit = f" of at most {self.env.max_steps} steps" if self.env.max_steps else ""
        return Scope(
            region=region or "the start distribution",
            horizon=f"whole episodes{limit}" if horizon is None else f"{horizon} step{'s' * (horizon != 1)}",
            disturbances=str(self.disturbance),
            shield=self._describe_shield(),
            dynamics="twin" if is_twin(self.env) else "real, through its model" if compiled else "real",
        )

    def _describe_shield(self) -> str:
        if self.shield is None:
            return "none"
        after = self.noise.action is not None or self.noise.push is not None
        return f"{self.shield}{', which acts before action noise and pushes' * after}"
