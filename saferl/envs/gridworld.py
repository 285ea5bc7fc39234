"""The guard gridworld. Importing this module registers it as `saferl/Gridworld-v0`."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium as gym

from saferl.envs.finite.env import FiniteEnv
from saferl.envs.finite.gridmap import FACINGS, GridMap, load_map
from saferl.envs.finite.gridworld_model import GridworldModel
from saferl.envs.finite.gridworld_picture import draw
from saferl.envs.settings import GridworldSettings

ID = "saferl/Gridworld-v0"
# A rollout in the real environment makes many instances of one map.
_shared_model = lru_cache(maxsize=4)(GridworldModel)


class GridworldEnv(FiniteEnv):
    """Reach a goal without being seen by a guard. The keywords are the keys of `GridworldSettings`.

    State: `row` and `col` of the agent; `guard0_row`, `guard0_col` and `guard0_facing`, and so on. All are observed.
    Actions: 0 up, 1 down, 2 left, 3 right, 4 stay. The agent moves first, then all guards, at random.
    Reward: -0.1 a step, plus 10 at a goal, minus 10 when caught. Cost: 1 when caught.
    Start: as the map shows.
    End: at a goal, or when caught unless `terminate_if_caught` is off; truncated after 100 steps.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 3}  # noqa: RUF012
    model: GridworldModel

    def __init__(
        self, map: GridMap | Path | str = GridworldSettings.map, render_mode: str | None = None, **keys: Any
    ) -> None:
        settings = GridworldSettings(**keys) if isinstance(map, GridMap) else GridworldSettings(str(map), **keys)
        grid = map if isinstance(map, GridMap) else load_map(settings)
        model = _shared_model(grid, settings.vision, settings.terminate_if_caught)
        shape = [len(grid.rows), len(grid.rows[0])]
        super().__init__(model, shape + [*shape, len(FACINGS)] * len(grid.find(FACINGS)), render_mode)

    def render(self) -> Any:
        return draw(self.model, self.s) if self.render_mode == "rgb_array" else super().render()


gym.register(ID, f"{__name__}:GridworldEnv", max_episode_steps=GridworldSettings.max_steps)
