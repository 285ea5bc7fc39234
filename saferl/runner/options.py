"""The table of options. A new one needs a line here, `conf/<group>/<option>.yaml` and its functions in `stages`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saferl.agents import settings as agents
from saferl.core.result import Result
from saferl.envs import settings as envs
from saferl.envs.logs_settings import LogsSettings
from saferl.envs.point_goal.settings import PointGoalSettings
from saferl.envs.simulated import settings as simulations
from saferl.monitor.settings import MonitorSettings
from saferl.repair.settings import PenaltySettings
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.runner.context import Context
from saferl.runner.settings import ComparisonSettings
from saferl.runner.stages.agent import prepare_given_agent, prepare_training, run_agent
from saferl.runner.stages.comparison import prepare_comparison, run_comparison
from saferl.runner.stages.environment import prepare_environment, prepare_logs
from saferl.runner.stages.fitted import (
    prepare_fitted_crown,
    prepare_fitted_smt,
    prepare_markov,
    run_fitted_crown,
    run_fitted_smt,
    run_markov,
)
from saferl.runner.stages.monitor import prepare_monitor, run_monitor
from saferl.runner.stages.repair import prepare_repair, run_repair
from saferl.runner.stages.risk import prepare_risk, run_risk
from saferl.runner.stages.shield import (
    prepare_learned,
    prepare_predictive,
    prepare_synthesis,
    run_learned,
    run_predictive,
    run_synthesis,
)
from saferl.runner.stages.smc import prepare_rare, prepare_smc, run_rare, run_smc
from saferl.runner.stages.stress import prepare_stress, run_stress
from saferl.runner.stages.verifier import (
    prepare_crown,
    prepare_exact,
    prepare_reach,
    prepare_sampling,
    prepare_smt,
    prepare_vnnlib,
    run_certificate,
    run_crown,
    run_exact,
    run_reach,
    run_sampling,
    run_smt,
    run_vnnlib,
)
from saferl.shield import settings as shields
from saferl.shield.learned.settings import LearnedSettings
from saferl.smc import settings as smc
from saferl.smc.rare_settings import RareSettings
from saferl.stress import settings as stress
from saferl.verify import settings as verifiers
from saferl.verify.crown.settings import CrownSettings
from saferl.verify.exact.settings import ExactSettings
from saferl.verify.fitted.settings import FittedCrownSettings, FittedSmtSettings
from saferl.verify.markov.settings import MarkovSettings
from saferl.verify.reach.settings import CertificateSettings, ReachSettings
from saferl.verify.vnnlib.settings import VnnlibSettings

_PACKAGE = Path(__file__).resolve().parents[1]
#: Inside the package in a wheel, beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@dataclass(frozen=True)
class Option:
    #: The frozen dataclass that holds its keys and their defaults.
    settings: type
    #: Every chosen option is prepared before any is run.
    prepare: Callable[[Context, Any], None] | None = None
    run: Callable[[Context, Any], Result] | None = None
    #: Set for an option that runs alone, with no environment, agent or spec: what it checks, in words.
    own_requirement: str | None = None
    #: Takes its place under `verifier.dynamics=fitted`.
    fitted: "Option | None" = None

    def for_settings(self, settings: object) -> "Option":
        return self.fitted if self.fitted and isinstance(settings, self.fitted.settings) else self


_FITTED_SMT = Option(FittedSmtSettings, prepare_fitted_smt, run_fitted_smt)
_FITTED_CROWN = Option(FittedCrownSettings, prepare_fitted_crown, run_fitted_crown)


#: Groups in the order in which they are prepared and run. A stage is named after its group.
OPTIONS: Mapping[str, Mapping[str, Option]] = {
    "env": {
        "cartpole": Option(envs.ClassicSettings, prepare_environment),
        "mountaincar": Option(envs.ClassicSettings, prepare_environment),
        "pendulum": Option(envs.ClassicSettings, prepare_environment),
        "gym": Option(envs.GymSettings, prepare_environment),
        "gridworld": Option(envs.GridworldSettings, prepare_environment),
        "watertank": Option(envs.WaterTankSettings, prepare_environment),
        "point_goal": Option(PointGoalSettings, prepare_environment),
        "walk1d": Option(simulations.Walk1dSettings, prepare_environment),
        "walk2d": Option(simulations.ExampleSettings, prepare_environment),
        "pedestrian": Option(simulations.ExampleSettings, prepare_environment),
        "collision": Option(simulations.ExampleSettings, prepare_environment),
        "simulator": Option(simulations.SimulatorSettings, prepare_environment),
        "remote": Option(simulations.RemoteSettings, prepare_environment),
        "logs": Option(LogsSettings, prepare_logs),
    },
    "shield": {
        "game": Option(shields.GameSettings, prepare_synthesis, run_synthesis),
        "probabilistic": Option(shields.ProbabilisticSettings, prepare_synthesis, run_synthesis),
        "predictive": Option(shields.PredictiveSettings, prepare_predictive, run_predictive),
        "learned": Option(LearnedSettings, prepare_learned, run_learned),
    },
    "agent": {
        "dqn": Option(agents.DqnSettings, prepare_training, run_agent),
        "ppo": Option(agents.PpoSettings, prepare_training, run_agent),
        "ppo_lagrangian": Option(agents.PpoLagrangianSettings, prepare_training, run_agent),
        "q_learning": Option(agents.QLearningSettings, prepare_training, run_agent),
        "heuristic": Option(agents.HeuristicSettings, prepare_given_agent, run_agent),
        "random": Option(agents.RandomSettings, prepare_given_agent, run_agent),
        "file": Option(agents.FileSettings, prepare_given_agent, run_agent),
        "python": Option(agents.PythonSettings, prepare_given_agent, run_agent),
    },
    "monitor": {
        "monitor": Option(MonitorSettings, prepare_monitor, run_monitor),
    },
    "comparison": {
        "shield": Option(ComparisonSettings, prepare_comparison, run_comparison),
    },
    "risk": {
        "bins": Option(BinsSettings, prepare_risk, run_risk),
        "logistic": Option(LogisticSettings, prepare_risk, run_risk),
    },
    "verifier": {
        "sampling": Option(verifiers.SamplingSettings, prepare_sampling, run_sampling),
        "smt": Option(verifiers.SmtSettings, prepare_smt, run_smt, fitted=_FITTED_SMT),
        "crown": Option(CrownSettings, prepare_crown, run_crown, fitted=_FITTED_CROWN),
        "markov": Option(MarkovSettings, prepare_markov, run_markov),
        "vnnlib": Option(VnnlibSettings, prepare_vnnlib, run_vnnlib, "every VNN-LIB query is unsat"),
        "reach": Option(ReachSettings, prepare_reach, run_reach),
        "certificate": Option(CertificateSettings, prepare_reach, run_certificate),
        "exact": Option(ExactSettings, prepare_exact, run_exact),
    },
    "stress": {
        "mcs": Option(stress.McsSettings, prepare_stress, run_stress),
        "mcts": Option(stress.MctsSettings, prepare_stress, run_stress),
        "cem": Option(stress.CemSettings, prepare_stress, run_stress),
        "qlearning": Option(stress.QLearningSettings, prepare_stress, run_stress),
        "sac": Option(stress.SacSettings, prepare_stress, run_stress),
        "custom": Option(stress.CustomSettings, prepare_stress, run_stress),
        "replay": Option(stress.ReplaySettings, prepare_stress, run_stress),
    },
    "smc": {
        "sequential": Option(smc.SequentialSettings, prepare_smc, run_smc),
        "fixed": Option(smc.FixedSettings, prepare_smc, run_smc),
        "test": Option(smc.ThresholdSettings, prepare_smc, run_smc),
        "rare": Option(RareSettings, prepare_rare, run_rare),
    },
    "repair": {
        "penalty": Option(PenaltySettings, prepare_repair, run_repair),
    },
}


def shipped_options() -> dict[str, list[str]]:
    """What can be typed after each `group=`."""
    groups = sorted(folder for folder in CONF.iterdir() if folder.is_dir() and folder.name != "tuning")
    return {folder.name: sorted(file.stem for file in folder.glob("*.yaml")) for folder in groups}
