"""Prepares one option. If it refuses, the others of its group are tried, so that the advice names what works."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from saferl.core.errors import SafeRLError
from saferl.risk.settings import BinsSettings
from saferl.runner.config.schema import DYNAMICS, required_keys
from saferl.runner.context import Context
from saferl.runner.options import OPTIONS
from saferl.runner.settings import Choice

ALTERNATIVES = "These work here:"
#: The groups whose options can stand in for each other.
_GROUPS = ("shield", "verifier", "stress", "smc")


def prepare_choice(context: Context, group: str) -> None:
    try:
        _prepare(context, group)
    except SafeRLError as error:
        # If the option works with its defaults, the fault is in a key, and the message has said so.
        if group not in _GROUPS or _works(context, group, _with_defaults(context.experiment.choices[group])):
            raise
        working = [typed for typed, choice in _candidates(group) if _works(context, group, choice)]
        if not working:
            raise
        raise SafeRLError(f"{error} {ALTERNATIVES} {', '.join(working)}.") from error


def _prepare(context: Context, group: str) -> None:
    choice = context.experiment.choices[group]
    if prepare := OPTIONS[group][choice.kind].for_settings(choice.settings).prepare:
        prepare(context, choice.settings)


def _works(context: Context, group: str, choice: Choice) -> bool:
    trial = copy.copy(context)
    # A verifier of a fitted model brings a risk model along, and checks the kind that it needs itself.
    choices = {"risk": Choice("bins", BinsSettings()), **context.experiment.choices, group: choice}
    trial.experiment = replace(context.experiment, choices=choices)
    try:
        _prepare(trial, group)
    except SafeRLError:
        return False
    return True


def _with_defaults(choice: Choice) -> Choice:
    settings = type(choice.settings)
    return Choice(choice.kind, settings(**{key: getattr(choice.settings, key) for key in required_keys(settings)}))


def _candidates(group: str) -> Iterator[tuple[str, Choice]]:
    """As they are typed. Those that need a file or a number from the user are left out."""
    for kind, option in OPTIONS[group].items():
        if not required_keys(option.settings):
            yield f"{group}={kind}", Choice(kind, option.settings())
        if option.fitted:
            yield f"{group}={kind} {group}.{DYNAMICS}=fitted", Choice(kind, option.fitted.settings())
