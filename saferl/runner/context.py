"""What the stages of one run hand on to each other."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from saferl.agents.settings import AgentSettings
from saferl.core.errors import require
from saferl.core.result import Result
from saferl.runner.settings import Experiment

if TYPE_CHECKING:
    from saferl.agents.training.retraining import Retraining
    from saferl.core.policy import Policy
    from saferl.core.shield import Shield
    from saferl.envs.environment import Environment
    from saferl.envs.logs import Recording
    from saferl.risk.risk import Risk
    from saferl.rollout.loop import Loop
    from saferl.runner.agent.obtain import ObtainedAgent
    from saferl.spec.spec import Spec


@dataclass
class Context:
    experiment: Experiment
    #: Closed when the run ends, however it ends.
    cleanup: ExitStack
    #: Both are set when the `env` option is prepared, which happens first.
    env: "Environment" = field(init=False)
    spec: "Spec" = field(init=False)
    #: Takes the place of `env` and `agent` under `env=logs`.
    recording: "Recording | None" = None
    #: An agent that needs no training is here once it is prepared, any other once its stage has run.
    agent: "ObtainedAgent | None" = None
    #: Set by its stage, which runs before any other.
    shield: "Shield | None" = None
    #: Set by its stage, which is chosen whenever a later one needs it.
    risk: "Risk" = field(init=False)
    #: The other agents that a stage compares it with, by name.
    rivals: dict[str, "Policy"] = field(default_factory=dict)
    #: Of the stages that have run.
    results: dict[str, Result] = field(default_factory=dict)

    @property
    def loop(self) -> "Loop":
        from saferl.rollout.loop import Loop

        if self.agent is None:
            raise RuntimeError("The loop is asked for before the agent's stage has run.")
        return Loop(self.env, self.agent.policy, self.experiment.disturbance, self.shield)

    @property
    def training_shield(self) -> "Shield | None":
        return self.shield if self.shield and self.experiment.choices["shield"].settings.train else None

    @property
    def seed(self) -> int:
        return self.experiment.run.seed

    @property
    def workers(self) -> int | None:
        return self.experiment.run.workers

    @property
    def cache(self) -> Path:
        return Path(self.experiment.run.cache).resolve()

    def obtain_agent(
        self, settings: AgentSettings, shield: "Shield | None", retraining: "Retraining | None" = None
    ) -> "ObtainedAgent":
        from saferl.runner.agent.obtain import obtain_agent

        return obtain_agent(
            self.env, settings, self.spec, seed=self.seed, device=self.experiment.run.device, workers=self.workers,
            cache=self.cache, shield=shield, retraining=retraining,
        )  # fmt: skip

    def write_model(self, path: Path) -> None:
        from saferl.runner.agent.mlflow_model import write_mlflow_model

        if self.agent:
            write_mlflow_model(self.agent, self.env, path)

    def require_white_box(self) -> None:
        """Refuses a shield or an agent that bounds cannot look into, before either is made or trained."""
        import numpy as np

        from saferl.agents.task import first_action
        from saferl.verify.refusals import check_policy, refuse_shield

        refuse_shield("shield" in self.experiment.choices)
        if self.agent:
            check_policy(self.agent.policy)
        elif self.experiment.choices["agent"].settings.deterministic:
            require(
                not np.any(first_action(self.env.action_space)),
                f"Bounds cover a network whose actions count from 0, and {self.env.name} has {self.env.action_space}. "
                "Shift them with env.wrappers.",
            )

    def require_acting_agent(self, user: str) -> None:
        from saferl.envs.simulation_env import SimulationEnvironment

        require(
            not isinstance(self.env, SimulationEnvironment),
            f"{user} needs an agent that acts, and {self.env.name} has its system under test inside it. "
            "Leave that out, and examine the system with stress=mcts or smc=sequential.",
        )

    def require_within_episode(self, key: str, steps: int | None) -> None:
        """Refuses a look ahead that no episode would be long enough to learn."""
        limit = None if self.recording else self.env.max_steps
        require(
            steps is None or limit is None or steps <= limit,
            f"{key}={steps} looks beyond the time limit of {limit} steps. Lower it.",
        )

    def require_formula(self, user: str) -> None:
        require(
            self.experiment.has_requirement,
            f"{user} needs a requirement, and this environment brings none. "
            "State one, such as 'spec.formula=\"G(abs(obs[0]) < 1)\"'.",
        )
