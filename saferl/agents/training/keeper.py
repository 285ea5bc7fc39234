"""Scores checkpoints during training, keeps the best, and saves what an interrupted training needs."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from stable_baselines3.common.callbacks import BaseCallback

from saferl.agents.factory import make_agent
from saferl.agents.settings import DqnSettings, PpoSettings
from saferl.agents.training.resume import Session
from saferl.agents.training.training import AGENT_FILE, STATISTICS_FILE, Score, checkpoint_in
from saferl.core.policy import Policy
from saferl.envs.environment import Environment

#: The most training that an interruption loses.
SAVE_SECONDS = 60.0


class Keeper(BaseCallback):
    """Scores each checkpoint as it is loaded from its files, so that what is kept is what was scored."""

    def __init__(
        self,
        env: Environment,
        settings: DqnSettings | PpoSettings,
        score: Callable[[Policy], Score],
        session: Session,
        resume: Path | None,
        advance: Callable[[float], None],
    ) -> None:
        super().__init__()
        self._env = env
        self._every = settings.eval_every
        self._may_stop = settings.stop_when_solved
        self._score = score
        self._session = session
        self._resume = resume
        self._advance = advance
        self._last_step = session.resumed_at
        self._saved = time.monotonic()
        self._solved = False

    def _on_step(self) -> bool:
        self._advance(self.training_env.num_envs)
        return not self._solved

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps - self._last_step >= self._every:
            self._checkpoint()
        if self._resume and not self._solved and time.monotonic() - self._saved >= SAVE_SECONDS:
            self._session.save(self.model, self._resume)
            self._saved = time.monotonic()

    def _on_training_end(self) -> None:
        if not self._solved:
            self._checkpoint()

    def _checkpoint(self) -> None:
        step = self._last_step = self.model.num_timesteps
        with TemporaryDirectory() as scratch:
            candidate = Path(scratch)
            self.model.save(candidate / AGENT_FILE)
            if (normalizer := self.model.get_vec_normalize_env()) is not None:
                normalizer.save(str(candidate / STATISTICS_FILE))
            score = self._session.scores[step] = self._score(make_agent(self._env, checkpoint_in(candidate)))
            if self._session.best_step == step:
                for file in candidate.iterdir():
                    shutil.copyfile(file, self._session.folder / file.name)
        self._solved = score.solved and self._may_stop
