"""What a later run needs to go on, and to tell that it studies the same thing."""

import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from saferl.core.digest import digest
from saferl.core.errors import SafeRLError, require
from saferl.core.stored import reading_json
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.smc.methods import Question, choose_method
from saferl.smc.properties import Property
from saferl.smc.tally import Interval
from saferl.smc.tracker import Look, State, Tracker
from saferl.spec.spec import Spec

FORMAT = 1
FILE = "checkpoint.json"
_PROBE_EPISODES, _PROBE_STEPS = 4, 200


def identity(loop: Loop, spec: Spec, properties: Sequence[Property], seed: int, subject: str) -> dict[str, str]:
    """By the words that a refusal uses. Code can hide anywhere, so the last entry is what a few episodes do."""
    policy, network = loop.policy, loop.policy.network
    weights = [part for layer in network.layers for part in (layer.weight, layer.bias)] if network else []
    probe = rollout(loop, _PROBE_EPISODES, seed=seed, stage="smc/probe", horizon=_PROBE_STEPS, workers=1)
    return {
        "seed": str(seed),
        "environment": loop.env.fingerprint,
        "disturbance": repr(loop.disturbance),
        "shield": loop.shield.fingerprint if loop.shield else "none",
        "agent": digest(type(policy).__name__, policy.deterministic, subject, *weights),
        "formula": digest(spec.formula.text, sorted(spec.params.items())),
        "set of properties": digest(*sorted(map(_definition, properties))),
        "behaviour of the agent or the environment": digest(*map(np.nan_to_num, probe.signals.values())),
    }


def save(trackers: Sequence[Tracker], studied: Mapping[str, str], path: Path) -> None:
    properties = {one.name: {"planned": asdict(one.planned), **asdict(one.state)} for one in trackers}
    content = {"format": FORMAT, "identity": studied, "properties": properties}
    path.write_text(json.dumps(content, default=np.ndarray.tolist), encoding="utf-8")


def locate(path: str | Path) -> Path:
    """`path` is the file, the stage's folder or the run's."""
    for candidate in (Path(path), Path(path, FILE), Path(path, "smc", FILE)):
        if candidate.is_file():
            return candidate
    raise SafeRLError(f"There is no {FILE} at {Path(path).resolve()}. Give the folder of an earlier smc run.")


def resumed(path: str, fresh: Sequence[Tracker], studied: Mapping[str, str] | None) -> tuple[Tracker, ...]:
    """Without `studied`, only the questions are compared."""
    file = locate(path)
    with reading_json(file, "a checkpoint", FORMAT) as content:
        _require_same("set of properties", content["properties"].keys() == {one.name for one in fresh})
        for what, value in (studied or {}).items():
            _require_same(what, content["identity"][what] == value)
        return tuple(_restored(one, content["properties"][one.name]) for one in fresh)


def _restored(fresh: Tracker, saved: Any) -> Tracker:
    planned = Question(**saved["planned"] | {"bounds": Interval(*saved["planned"]["bounds"])})
    for name, before in asdict(planned).items():
        # Only an interval that holds at all times answers later questions, and that one serves any accuracy.
        if name not in ("epsilon", "relative", "may_stop_early"):
            now = getattr(fresh.question, name)
            label = "episodes" if name == "size" else name
            _require_same(f"{planned.key}.{label} ({before}, not {now})", before == now)
    tally = saved["tally"] | {"bounds": planned.bounds, "buckets": np.reshape(saved["tally"]["buckets"], (-1, 4))}
    state = State(
        replace(planned.empty_tally(), **tally),
        np.array(saved["pending"], np.float64),
        int(saved["next_look"]),
        bool(saved["plan_ended"]),
        tuple(Look(*look) for look in saved["looks"]),
    )
    return Tracker(fresh.name, planned, fresh.question, choose_method(planned), state)


def _require_same(what: str, same: bool) -> None:
    require(
        same,
        f"smc.resume: the earlier run had another {what}, so its episodes cannot be continued. "
        "Use its settings, or remove smc.resume to start afresh.",
    )


def _definition(one: Property) -> str:
    code = getattr(one.function, "__qualname__", "")
    # Functions that were typed at a prompt have no source.
    with suppress(TypeError, OSError):
        code = inspect.getsource(one.function) if one.function else ""
    return repr((one.name, one.kind, one.formula.text, code, one.settings.gamma, one.settings.goal_reward))
