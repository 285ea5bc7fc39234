"""The table of options. A new one needs a line here, `conf/<group>/<option>.yaml` and its functions in `stages`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saferl.agents import settings as agents
from saferl.core.result import Result
from saferl.envs import settings as envs
from saferl.envs import simulation_settings as simulations
from saferl.envs.logs_settings import LogsSettings
from saferl.envs.point_goal_settings import PointGoalSettings
from saferl.monitor.settings import MonitorSettings
from saferl.repair.settings import PenaltySettings
from saferl.risk.settings import BinsSettings, LogisticSettings
from saferl.runner import (
    bounds_stages,
    finite_stages,
    reach_stages,
    repair_stages,
    risk_stages,
    shield_stages,
    smc_stages,
    stages,
    stress_stages,
)
from saferl.runner.context import Context
from saferl.runner.settings import ComparisonSettings
from saferl.shield import settings as shields
from saferl.shield.learned_settings import LearnedSettings
from saferl.smc import settings as smc
from saferl.smc.rare_settings import RareSettings
from saferl.stress import settings as stress
from saferl.verify import settings as verifiers
from saferl.verify.crown_settings import CrownSettings
from saferl.verify.exact_settings import ExactSettings
from saferl.verify.fitted_settings import FittedCrownSettings, FittedSmtSettings
from saferl.verify.markov_settings import MarkovSettings
from saferl.verify.reach_settings import CertificateSettings, ReachSettings
from saferl.verify.vnnlib_settings import VnnlibSettings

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


_FITTED_SMT = Option(FittedSmtSettings, risk_stages.prepare_fitted_smt, risk_stages.run_fitted_smt)
_FITTED_CROWN = Option(FittedCrownSettings, risk_stages.prepare_fitted_crown, risk_stages.run_fitted_crown)


#: Groups in the order in which they are prepared and run. A stage is named after its group.
OPTIONS: Mapping[str, Mapping[str, Option]] = {
    "env": {
        "cartpole": Option(envs.ClassicSettings, stages.prepare_environment),
        "mountaincar": Option(envs.ClassicSettings, stages.prepare_environment),
        "pendulum": Option(envs.ClassicSettings, stages.prepare_environment),
        "gym": Option(envs.GymSettings, stages.prepare_environment),
        "gridworld": Option(envs.GridworldSettings, stages.prepare_environment),
        "watertank": Option(envs.WaterTankSettings, stages.prepare_environment),
        "point_goal": Option(PointGoalSettings, stages.prepare_environment),
        "walk1d": Option(simulations.Walk1dSettings, stages.prepare_environment),
        "walk2d": Option(simulations.ExampleSettings, stages.prepare_environment),
        "pedestrian": Option(simulations.ExampleSettings, stages.prepare_environment),
        "collision": Option(simulations.ExampleSettings, stages.prepare_environment),
        "simulator": Option(simulations.SimulatorSettings, stages.prepare_environment),
        "remote": Option(simulations.RemoteSettings, stages.prepare_environment),
        "logs": Option(LogsSettings, smc_stages.prepare_logs),
    },
    "shield": {
        "game": Option(shields.GameSettings, shield_stages.prepare_synthesis, shield_stages.run_synthesis),
        "probabilistic": Option(
            shields.ProbabilisticSettings, shield_stages.prepare_synthesis, shield_stages.run_synthesis
        ),
        "predictive": Option(
            shields.PredictiveSettings, shield_stages.prepare_predictive, shield_stages.run_predictive
        ),
        "learned": Option(LearnedSettings, shield_stages.prepare_learned, shield_stages.run_learned),
    },
    "agent": {
        "dqn": Option(agents.DqnSettings, stages.prepare_training, stages.run_agent),
        "ppo": Option(agents.PpoSettings, stages.prepare_training, stages.run_agent),
        "ppo_lagrangian": Option(agents.PpoLagrangianSettings, stages.prepare_training, stages.run_agent),
        "q_learning": Option(agents.QLearningSettings, stages.prepare_training, stages.run_agent),
        "heuristic": Option(agents.HeuristicSettings, stages.prepare_given_agent, stages.run_agent),
        "random": Option(agents.RandomSettings, stages.prepare_given_agent, stages.run_agent),
        "file": Option(agents.FileSettings, stages.prepare_given_agent, stages.run_agent),
        "python": Option(agents.PythonSettings, stages.prepare_given_agent, stages.run_agent),
    },
    "monitor": {
        "monitor": Option(MonitorSettings, stages.prepare_monitor, stages.run_monitor),
    },
    "comparison": {
        "shield": Option(ComparisonSettings, finite_stages.prepare_comparison, finite_stages.run_comparison),
    },
    "risk": {
        "bins": Option(BinsSettings, risk_stages.prepare_risk, risk_stages.run_risk),
        "logistic": Option(LogisticSettings, risk_stages.prepare_risk, risk_stages.run_risk),
    },
    "verifier": {
        "sampling": Option(verifiers.SamplingSettings, stages.prepare_sampling, stages.run_sampling),
        "smt": Option(verifiers.SmtSettings, stages.prepare_smt, stages.run_smt, fitted=_FITTED_SMT),
        "crown": Option(CrownSettings, bounds_stages.prepare_crown, bounds_stages.run_crown, fitted=_FITTED_CROWN),
        "markov": Option(MarkovSettings, risk_stages.prepare_markov, risk_stages.run_markov),
        "vnnlib": Option(
            VnnlibSettings, bounds_stages.prepare_vnnlib, bounds_stages.run_vnnlib, "every VNN-LIB query is unsat"
        ),
        "reach": Option(ReachSettings, reach_stages.prepare_reach, reach_stages.run_reach),
        "certificate": Option(CertificateSettings, reach_stages.prepare_reach, reach_stages.run_certificate),
        "exact": Option(ExactSettings, finite_stages.prepare_exact, finite_stages.run_exact),
    },
    "stress": {
        "mcs": Option(stress.McsSettings, stress_stages.prepare_stress, stress_stages.run_stress),
        "mcts": Option(stress.MctsSettings, stress_stages.prepare_stress, stress_stages.run_stress),
        "cem": Option(stress.CemSettings, stress_stages.prepare_stress, stress_stages.run_stress),
        "qlearning": Option(stress.QLearningSettings, stress_stages.prepare_stress, stress_stages.run_stress),
        "sac": Option(stress.SacSettings, stress_stages.prepare_stress, stress_stages.run_stress),
        "custom": Option(stress.CustomSettings, stress_stages.prepare_stress, stress_stages.run_stress),
        "replay": Option(stress.ReplaySettings, stress_stages.prepare_stress, stress_stages.run_stress),
    },
    "smc": {
        "sequential": Option(smc.SequentialSettings, smc_stages.prepare_smc, smc_stages.run_smc),
        "fixed": Option(smc.FixedSettings, smc_stages.prepare_smc, smc_stages.run_smc),
        "test": Option(smc.ThresholdSettings, smc_stages.prepare_smc, smc_stages.run_smc),
        "rare": Option(RareSettings, stress_stages.prepare_rare, stress_stages.run_rare),
    },
    "repair": {
        "penalty": Option(PenaltySettings, repair_stages.prepare_repair, repair_stages.run_repair),
    },
}


def shipped_options() -> dict[str, list[str]]:
    """What can be typed after each `group=`."""
    groups = sorted(folder for folder in CONF.iterdir() if folder.is_dir() and folder.name != "tuning")
    return {folder.name: sorted(file.stem for file in folder.glob("*.yaml")) for folder in groups}
