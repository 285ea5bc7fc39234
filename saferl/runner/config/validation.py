"""From a composed configuration to an `Experiment`, or to one message that says what is wrong with it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import TypeAdapter, ValidationError

from saferl.core.errors import SafeRLError, did_you_mean, require
from saferl.rollout.settings import Disturbance
from saferl.runner.config.implied import with_implied
from saferl.runner.config.schema import DYNAMICS, KIND, REQUIRED
from saferl.runner.options import CONF, OPTIONS, Option
from saferl.runner.settings import NEUTRAL_FORMULA, Choice, Experiment, RunSettings, TrackingSettings
from saferl.spec.settings import SpecSettings

Settings = TypeVar("Settings")
Node = Mapping[str, Any]


def to_experiment(config: DictConfig) -> Experiment:
    try:
        tree = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    except OmegaConfBaseException as error:
        raise SafeRLError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    sections = with_implied({name: _section(tree.pop(name, None), name) for name in (*OPTIONS, "spec", "disturbance")})
    _check_keys(tree, "", [*_keys(RunSettings), *sections])
    _check_keys(_section(tree.get("tracking"), "tracking"), "tracking.", _keys(TrackingSettings))
    run = _convert(RunSettings, tree, "")

    choices = {group: choice for group in OPTIONS if (choice := _choose(group, sections[group]))}
    disturbance = _convert(Disturbance, sections["disturbance"], "disturbance.")
    for group, choice in choices.items():
        if requirement := OPTIONS[group][choice.kind].own_requirement:
            others = [name for name in choices if name not in (group, "monitor")]
            others += ["spec"] * bool(sections["spec"]) + ["disturbance"] * (disturbance != Disturbance())
            require(not others, f"{group}={choice.kind} runs on its own files alone. Leave out: {', '.join(others)}.")
            return Experiment(run, SpecSettings(requirement), disturbance, {group: choice})
    require("env" in choices, f"Choose an environment with env=. {did_you_mean('', OPTIONS['env'])}")

    has_requirement = sections["spec"].get("formula") is not None
    require(
        has_requirement or run.fail_on == "none",
        f"fail_on={run.fail_on} needs a requirement, and this environment brings none. Set spec.formula.",
    )
    stand_in = {} if has_requirement else {"formula": NEUTRAL_FORMULA}
    spec = _convert(SpecSettings, {**sections["spec"], **stand_in}, "spec.")
    _check_params_are_used(spec, choices["env"].kind)
    return Experiment(run, spec, disturbance, choices, has_requirement)


def to_tracking(config: DictConfig) -> TrackingSettings:
    """All that the parent of a sweep needs. Its other settings may be complete only in its jobs."""
    node = config.tracking
    plain = OmegaConf.to_container(node, resolve=True) if isinstance(node, DictConfig) else node
    return _convert(TrackingSettings, _section(plain, "tracking"), "tracking.")


def to_experiment_without(config: DictConfig, groups: Iterable[str]) -> Experiment:
    """From a configuration that still has its `hydra` node."""
    return to_experiment(OmegaConf.masked_copy(config, [str(key) for key in config if key not in ("hydra", *groups)]))


def tuned(settings: type[Settings], env: str, agent: str) -> Settings:
    """What `env=ENV agent=AGENT` would train with."""
    file = CONF / "tuning" / f"{env}_{agent}.yaml"
    return _convert(
        settings, cast(Node, OmegaConf.to_container(OmegaConf.load(file))) if file.is_file() else {}, "agent."
    )


def _section(node: object, name: str) -> Node:
    if node is None:
        return {}
    if not isinstance(node, dict):
        choice = f" A file chooses an option with 'defaults: [override /{name}: {node}]'." * (CONF / name).is_dir()
        raise SafeRLError(f"{name} holds keys, so it cannot be {node!r}. Write {name}.KEY=VALUE.{choice}")
    return {key: value for key, value in node.items() if value != REQUIRED}


def _choose(group: str, node: Node) -> Choice | None:
    options = OPTIONS[group]
    kind = str(node.get(KIND, "none"))
    require(kind == "none" or kind in options, f"{group} has no option '{kind}'. {did_you_mean(kind, options)}")
    given = {key: value for key, value in node.items() if key != KIND}
    known = keys_of_option(options[kind]) if kind in options else []
    for key in given:
        if key not in known and (owners := [name for name, one in options.items() if key in keys_of_option(one)]):
            listed = ", ".join(f"{group}={owner}" for owner in owners)
            raise SafeRLError(f"{group}={kind} has no key {group}.{key}. It belongs to: {listed}.")
    if kind == "none":
        _check_keys(given, f"{group}.", {key: None for one in options.values() for key in keys_of_option(one)})
        return None
    option = (DYNAMICS in given and options[kind].fitted) or options[kind]
    return Choice(kind, _convert(option.settings, given, f"{group}."))


def keys_of_option(option: Option) -> list[str]:
    return _keys(option.settings) + (_keys(option.fitted.settings) if option.fitted else [])


def _keys(settings: type) -> list[str]:
    return [field.name for field in fields(settings)]


def _check_keys(node: Node, prefix: str, known: Iterable[str]) -> None:
    for key in node:
        if key not in known:
            nested = "In a file, write each part of a dotted key on its own line, indented." * ("." in str(key))
            raise SafeRLError(f"There is no key {prefix}{key}. {nested or did_you_mean(str(key), known)}")


def _convert(settings: type[Settings], node: Node, prefix: str) -> Settings:
    _check_keys(node, prefix, _keys(settings))
    try:
        return TypeAdapter(settings).validate_python(node, extra="forbid")
    except ValidationError as error:
        raise SafeRLError(_explain(error, node, prefix)) from error


def _explain(error: ValidationError, node: Node, prefix: str) -> str:
    """The first faulty key. Pydantic reports one fault for each form that a key may take, and those are joined."""
    faults = [(_key_of(fault["loc"], node), fault) for fault in error.errors()]
    key = max((key for key, fault in faults if fault["loc"][0] == faults[0][1]["loc"][0]), key=len)
    own = [fault for other, fault in faults if other == key]
    name = prefix + ".".join(key)
    if missing := [fault for fault in own if fault["type"] == "missing" and isinstance(fault["input"], dict)]:
        name = prefix + ".".join([*key, str(missing[0]["loc"][-1])])
        return f"{name} is required. Add {name}=..."
    if own[0]["type"] == "unexpected_keyword_argument":
        return f"There is no key {name}."
    forms = dict.fromkeys(fault["msg"].removeprefix("Input should be ").partition(", unable")[0] for fault in own)
    return f"{name} cannot be {own[0]['input']!r}. Expected: {' or '.join(forms)}."


def _key_of(location: Iterable[int | str], node: Any) -> list[str]:
    """The location without the names of types that pydantic puts between the user's keys."""
    key = []
    for part in location:
        if (isinstance(node, dict) and part in node) or (isinstance(node, list) and part in range(len(node))):
            key.append(str(part))
            node = node[part]  # type: ignore[index]
    return key


def _check_params_are_used(spec: SpecSettings, env: str) -> None:
    """The environment's own params may go unused, because a user who replaces its formula did not ask for them."""
    shipped = CONF / "spec" / f"{env}.yaml"
    own = OmegaConf.select(OmegaConf.load(shipped), "params", default={}) if shipped.is_file() else {}
    words = set(re.findall(r"[^\W\d]\w*", " ".join([spec.formula, *spec.extra.values()])))
    for name in spec.params:
        if name not in words and name not in own:
            near = did_you_mean(name, sorted(words & spec.params.keys() or words))
            raise SafeRLError(f"spec.params.{name} appears in no formula, so it would change nothing. {near}")
