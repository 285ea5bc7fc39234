"""Finding, reading and applying the statistics of Stable-Baselines3's `VecNormalize`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from saferl.agents.sb3.inert import as_array, read_pickle
from saferl.agents.task import Space
from saferl.core.errors import explained, require
from saferl.core.network import Normalization

#: For a Box, or for some keys of a Dict. Means and deviations are flat.
Statistics: TypeAlias = Normalization | Mapping[str, Normalization] | None
#: The value of `agent.normalize_path` that turns the search off.
NO_STATISTICS = "none"
_MAX_BYTES = 256 << 20
# A pickle names its class within its first bytes.
_HEAD_BYTES = 256
_GENERIC_WORD = re.compile(r"vec|(vec)?norm(ali[sz](e|ation))?|stats|statistics|env")


def find_statistics(agent: Path, chosen: str | None) -> Path | None:
    """The chosen file, else the one that belongs to `agent`. Where that is unclear, the user has to say."""
    if chosen is not None:
        if chosen.lower() == NO_STATISTICS:
            return None
        path = Path(chosen).expanduser()
        require(path.is_file(), f"agent.normalize_path: there is no file {path.resolve()}.")
        return path
    beside = _statistics_in(agent.parent)
    # A checkpoint `model_500_steps.zip` has `model_vecnormalize_500_steps.pkl`.
    named = [path for path in beside if _words(path) == _words(agent)]
    found = _statistics_in(agent.with_suffix("")) + named
    if not found:
        others = [_words(path) for path in agent.parent.glob(f"*{agent.suffix}")]
        # The zoo keeps `best_model.zip` and its checkpoints beside the final agent and that agent's folder.
        nested = [path for zipped in agent.parent.glob("*.zip") for path in _statistics_in(zipped.with_suffix(""))]
        found = [path for path in beside if _words(path) not in others]
        found += nested if re.fullmatch(r"best_model|rl_model_\d+_steps", agent.stem) else []
    require(
        len(found) <= 1,
        f"Several files could hold the VecNormalize statistics of {agent.name}: {', '.join(map(str, found))}. "
        f"Set agent.normalize_path to the right one, or to {NO_STATISTICS}.",
    )
    return found[0] if found else None


def read_statistics(path: Path | None, space: Space) -> Statistics:
    """None if there is no file, or if it normalised only rewards."""
    if path is None:
        return None
    require(path.stat().st_size <= _MAX_BYTES, f"{path} is over {_MAX_BYTES >> 20} MiB, too large for statistics.")
    advice = f"Set agent.normalize_path to the file that VecNormalize.save wrote, or to {NO_STATISTICS}."
    with explained(f"{path} does not hold VecNormalize statistics for this agent", advice):
        state = read_pickle(path.read_bytes()).state
        if not state["norm_obs"]:
            return None
        if isinstance(space, spaces.Dict):
            keys = state.get("norm_obs_keys") or state["obs_rms"]
            return {key: _normalization(state, state["obs_rms"][key], space[key]) for key in keys}
        return _normalization(state, state["obs_rms"], space)


def normalize(statistics: Statistics, batch: Any) -> Any:
    if statistics is None:
        return batch
    if isinstance(statistics, Mapping):
        return {key: normalize(statistics.get(key), part) for key, part in batch.items()}
    scaled = (batch.reshape(len(batch), -1) - statistics.mean) / statistics.deviation
    return np.clip(scaled, -statistics.limit, statistics.limit).astype(np.float32).reshape(batch.shape)


def _normalization(state: Mapping[str, Any], moments: Any, space: Space) -> Normalization:
    mean, variance = (as_array(moments.state[name]).astype(np.float64) for name in ("mean", "var"))
    if not isinstance(space, spaces.Box) or not mean.shape == variance.shape == space.shape:
        raise ValueError(f"they have the shape {mean.shape}, and the observations are {space}")
    variance = variance + as_array(state["epsilon"])
    limit = float(as_array(state["clip_obs"]))
    if not (np.isfinite([mean, variance]).all() and (variance > 0).all() and limit > 0):
        raise ValueError("they hold NaN, infinite or negative values")
    return Normalization(mean.ravel(), np.sqrt(variance).ravel(), limit)


def _statistics_in(folder: Path) -> list[Path]:
    """By name or by content, so that neither a damaged file nor an oddly named one is passed over."""
    found = []
    for path in sorted(folder.glob("*.[pP][kK][lL]")):
        with path.open("rb") as file:
            if b"VecNormalize" in file.read(_HEAD_BYTES) or re.search("vec.?norm|obs_rms", path.name, re.IGNORECASE):
                found.append(path)
    return found


def _words(path: Path) -> list[str]:
    """What a file's name says about the agent that it belongs to."""
    return [word for word in re.split(r"[-_. ]+", path.stem.lower()) if not _GENERIC_WORD.fullmatch(word)]
