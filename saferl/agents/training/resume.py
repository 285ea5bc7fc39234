"""The state of a training under way, in one file, so that an interrupted one goes on from its latest checkpoint.

The file holds only tensors and plain values. Episodes under way and DQN's replay buffer are not kept.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd

from saferl.agents.settings import PpoLagrangianSettings, TrainingSettings
from saferl.agents.training.lagrangian import Multiplier
from saferl.agents.training.recording import TrainingLog
from saferl.agents.training.training import TRAINING_VERSION, History, Score
from saferl.core.errors import SafeRLError
from saferl.core.stored import replacing


@dataclass
class Session:
    """What a training gathers, besides the model."""

    log: TrainingLog
    #: Holds the best checkpoint so far.
    folder: Path
    scores: dict[int, Score] = field(default_factory=dict)
    multiplier: Multiplier = field(default_factory=Multiplier)
    #: The step from which it was last resumed.
    resumed_at: int = 0

    @property
    def best_step(self) -> int:
        """Of equal scores, the latest."""
        return max(reversed(self.scores), key=lambda step: self.scores[step].rank)

    def history(self, seconds: float, settings: TrainingSettings, dynamics: str) -> History:
        scores = self.scores.items()
        return History(
            self.log.steps, seconds, self.best_step, self.scores[self.best_step], self.log.returns,
            evaluations=[(step, score.mean_return) for step, score in scores],
            cost_limit=settings.cost_limit if isinstance(settings, PpoLagrangianSettings) else None,
            costs=[(step, score.mean_cost) for step, score in scores if score.mean_cost is not None],
            multipliers=self.multiplier.history, dynamics=dynamics, resumed_at=self.resumed_at,
        )  # fmt: skip

    def save(self, model: BaseAlgorithm, path: Path) -> None:
        record = {
            "format": TRAINING_VERSION,
            "steps": model.num_timesteps,
            "parameters": model.get_parameters(),
            "statistics": [
                [torch.as_tensor(each.mean), torch.as_tensor(each.var), float(each.count)]
                for each in _statistics(model)
            ],
            "scores": {step: tuple(score) for step, score in self.scores.items()},
            "multiplier": asdict(self.multiplier),
            "returns": self.log.returns,
            "episodes": [(torch.as_tensor(rows), finished) for rows, finished in self.log.episodes],
            "best": {
                file.name: torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8)
                for file in self.folder.iterdir()
            },
        }
        with replacing(path) as draft:
            torch.save(record, draft)

    def restore(self, model: BaseAlgorithm, path: Path) -> None:
        try:
            self._restore(model, torch.load(path, map_location="cpu", weights_only=True))
        except Exception as error:
            raise SafeRLError(
                f"The interrupted training cannot be resumed ({type(error).__name__}). Delete {path} to start anew."
            ) from error

    def _restore(self, model: BaseAlgorithm, record: Any) -> None:
        if record["format"] != TRAINING_VERSION:
            raise ValueError("another format")
        model.set_parameters(record["parameters"])
        self.resumed_at = self.log.steps = model.num_timesteps = record["steps"]
        for each, (mean, variance, count) in zip(_statistics(model), record["statistics"], strict=True):
            each.mean, each.var, each.count = mean.numpy(), variance.numpy(), count
        self.scores.update({step: Score(*score) for step, score in record["scores"].items()})
        vars(self.multiplier).update(record["multiplier"])
        self.log.returns = record["returns"]
        self.log.episodes = [(rows.numpy(), finished) for rows, finished in record["episodes"]]
        for name, content in record["best"].items():
            (self.folder / Path(name).name).write_bytes(content.numpy().tobytes())


def _statistics(model: BaseAlgorithm) -> list[RunningMeanStd]:
    if (normalizer := model.get_vec_normalize_env()) is None:
        return []
    seen = normalizer.obs_rms
    return [normalizer.ret_rms, *(seen.values() if isinstance(seen, dict) else [seen])]
