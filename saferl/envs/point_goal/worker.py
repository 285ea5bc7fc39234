"""Runs Safety-Gymnasium in its own environment, on Python 3.10. `real_robots` is the other end of the pipe."""

import contextlib
import io
import math
from typing import Any

import numpy as np

from saferl.remote.protocol import Message
from saferl.remote.server import Calls, serve


class _Copies:
    def __init__(self) -> None:
        # One of its dependencies prints a notice about tasks of its own.
        with contextlib.redirect_stderr(io.StringIO()):
            import safety_gymnasium
        _skip_textures(safety_gymnasium.world.xmltodict)
        self._make = safety_gymnasium.make
        self._id = ""
        self._copies: dict[int, Any] = {}

    def open(self, id: str) -> Message:
        from gymnasium import registry, spaces

        ids = [name for name in registry if name.startswith("Safety") and "Gymnasium" not in name]
        # The others render images or read the keyboard.
        ids = [name for name in ids if "Vision" not in name and "Debug" not in name]
        if id not in ids:
            return {"ids": ids}
        self._id = id
        env = self._copy(0)
        sensors = env.unwrapped.obs_space_dict if hasattr(env.unwrapped, "task") else {}
        return {
            "parts": {name: int(spaces.flatdim(space)) for name, space in sensors.items()},
            "observation_bounds": np.array([env.observation_space.low, env.observation_space.high], np.float64),
            "action_bounds": np.array([env.action_space.low, env.action_space.high], np.float64),
            "max_steps": env.spec.max_episode_steps,
        }

    def reset(self, slots: Any, seeds: Any) -> Message:
        pairs = zip(slots.tolist(), seeds.tolist(), strict=True)
        return {"observations": np.array([self._copy(slot).reset(seed=seed)[0] for slot, seed in pairs])}

    def step(self, slots: Any, actions: Any, events: list[str]) -> Message:
        steps = [_step(self._copies[slot], action) for slot, action in zip(slots.tolist(), actions, strict=True)]
        return {
            "observations": np.array([observation for observation, _ in steps]),
            "events": np.array([[values[name] for name in events] for _, values in steps], np.float64),
        }

    def _copy(self, slot: int) -> Any:
        if slot not in self._copies:
            self._copies[slot] = self._make(self._id, disable_env_checker=True)
        return self._copies[slot]


def _step(env: Any, action: Any) -> tuple[Any, dict[str, float]]:
    observation, reward, cost, terminated, truncated, info = env.step(action)
    touched = _touched(env.unwrapped.task) if hasattr(env.unwrapped, "task") else []
    return observation, {
        "reward": reward,
        "cost": cost,
        "terminated": terminated,
        "truncated": truncated,
        "goal_reached": info.get("goal_met", False),
        "in_hazard": info.get("cost_hazards", 0) > 0,
        "vase_contact": any(name.startswith("vase") for name in touched),
        "collision": any(name != "floor" for name in touched),
        "speed": math.hypot(info.get("x_velocity", math.nan), info.get("y_velocity", 0)),
    }


def _touched(task: Any) -> list[str]:
    """The names of the shapes that are in contact with the robot."""
    model, contacts = task.model, task.data.contact
    robot = model.body("agent").id
    pairs = zip(contacts.geom1.tolist(), contacts.geom2.tolist(), strict=True)
    outside = [[shape for shape in pair if model.body_rootid[model.geom_bodyid[shape]] != robot] for pair in pairs]
    return [model.geom(shapes[0]).name for shapes in outside if len(shapes) == 1]


def _skip_textures(xmltodict: Any) -> None:
    """Every reset compiles the scene anew, and nearly all of that time goes on pictures that no sensor sees."""
    unparse = xmltodict.unparse

    def without_pictures(scene: Any) -> Any:
        for texture in scene["mujoco"]["asset"]["texture"]:
            kept = {key: texture[key] for key in ("@name", "@type") if key in texture}
            texture.clear()
            texture.update(kept, **{"@builtin": "flat", "@width": "1", "@height": "1"})
        return unparse(scene)

    xmltodict.unparse = without_pictures


def _start() -> Calls:
    copies = _Copies()
    return {"open": copies.open, "reset": copies.reset, "step": copies.step}


if __name__ == "__main__":
    serve("safety-gymnasium", _start)
