"""Finds the random generators that a user's agent holds, and seeds them.

Copies of one generator give the same numbers. Left so, episodes would repeat each other, and intervals be too narrow.
"""

import random
import sys
from collections.abc import Iterable
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np


def find_generators(root: object) -> list[Any]:
    """In attributes, containers, closures, and the globals that a function or a method names."""
    torch = sys.modules.get("torch")
    kinds = (np.random.Generator, np.random.RandomState, random.Random, *([torch.Generator] if torch else []))
    found, stack, seen = [], [root], {}
    while stack:
        item = stack.pop()
        if not isinstance(item, int | float | str | ModuleType) and id(item) not in seen:
            # The item is kept, so that no other can take its id.
            seen[id(item)] = item
            if isinstance(item, kinds):
                found.append(item)
            else:
                stack += _parts(item)
    return found


def seed_generators(generators: Iterable[Any], key: int) -> None:
    for index, generator in enumerate(generators):
        sequence = np.random.SeedSequence([key, index])
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(sequence).state
        elif isinstance(generator, np.random.RandomState):
            generator.seed(sequence.generate_state(2))
        else:
            seed = generator.seed if isinstance(generator, random.Random) else generator.manual_seed
            seed(int(sequence.generate_state(1, np.uint64)[0]))


def _parts(item: Any) -> Iterable[object]:
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, list | tuple):
        return item
    if isinstance(item, partial):
        return item.func, item.args, item.keywords
    if isinstance(item, MethodType):
        return item.__self__, item.__func__
    if isinstance(item, FunctionType):
        # Only those of its own module: following imports would lead through whole libraries.
        named = [item.__globals__.get(name) for name in item.__code__.co_names]
        own = [value for value in named if not callable(value) or _module(value) == item.__module__]
        return [*own, item.__defaults__, *(_contents(cell) for cell in item.__closure__ or ())]
    if isinstance(item, type):
        return [value for value in vars(item).values() if not callable(value) or _module(value) == item.__module__]
    return getattr(item, "__dict__", None), type(item)


def _module(value: object) -> str | None:
    return getattr(value, "__module__", None)


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None
