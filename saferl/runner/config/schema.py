"""The settings dataclasses as Hydra nodes, which the YAML files extend as `/schema/<group>/<option>`.

The nodes are plain mappings, since OmegaConf's typed ones cannot hold a key that takes a number, a list or a mapping.
Types are checked afterwards, in `validation`.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from hydra.core.config_store import ConfigStore

from saferl.rollout.settings import Disturbance
from saferl.runner.options import OPTIONS, Option
from saferl.runner.settings import Experiment, RunSettings
from saferl.spec.settings import SpecSettings

#: OmegaConf's mark for a value that must be given.
REQUIRED = "???"
#: The key in each group that names its option in `OPTIONS`.
KIND = "kind"
DYNAMICS = "dynamics"


def register_schemas() -> None:
    store = ConfigStore.instance()
    store.store("run", defaults_of(RunSettings), group="schema", package="_global_")
    store.store("spec", defaults_of(SpecSettings) | {"formula": REQUIRED}, group="schema", package="spec")
    store.store("disturbance", defaults_of(Disturbance), group="schema", package="disturbance")
    for group, options in OPTIONS.items():
        for name, option in options.items():
            store.store(name, {KIND: name} | _node(option), group=f"schema/{group}", package=group)


def _node(option: Option) -> dict[str, Any]:
    """A key whose default depends on the dynamics is left out, and so falls to the dataclass that is chosen."""
    own = defaults_of(option.settings)
    if option.fitted is None:
        return own
    other = defaults_of(option.fitted.settings)
    return {DYNAMICS: None} | {key: value for key, value in own.items() if other.get(key, value) == value}


def plain(value: Any) -> Any:
    """Settings as nested dicts and lists."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


def parameters(experiment: Experiment) -> dict[str, str]:
    """Every setting that can change a result, under the key that a user types."""
    tree = {group: choice.settings for group, choice in experiment.choices.items()}
    tree |= {"spec": experiment.spec, "disturbance": experiment.disturbance}
    top = {
        key: value for key, value in plain(experiment.run).items() if key not in ("tracking", "cache", "safety_case")
    }
    kinds = {group: choice.kind for group, choice in experiment.choices.items() if group != choice.kind}
    return kinds | dict(_leaves(top | plain(tree)))


def _leaves(tree: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, default=str)


def required_keys(settings: type) -> set[str]:
    return {key for key, default in defaults_of(settings).items() if default == REQUIRED}


def defaults_of(settings: type) -> dict[str, Any]:
    defaults = {}
    for field in fields(settings):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        defaults[field.name] = REQUIRED if default is MISSING else plain(default)
    return defaults
