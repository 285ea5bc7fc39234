"""From arguments as users type them to overrides as Hydra reads them."""

import os
import re
from collections.abc import Callable
from itertools import accumulate, pairwise
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import OverrideParseException

from saferl.core.errors import SafeRLError, require
from saferl.runner.options import OPTIONS

MAX_ARGUMENT_LENGTH = 100_000
MAX_NESTING = 20


def normalise(argument: str, is_group: Callable[[str], bool], *, sweep: bool) -> str:
    """Quotes what Hydra's grammar would trip over, and lets every key through to be judged by `validation`."""
    require(len(argument) <= MAX_ARGUMENT_LENGTH, f"An argument has more than {MAX_ARGUMENT_LENGTH:,} characters.")
    require(
        not re.search("[\ud800-\udfff]", argument), f"The argument {argument!a} is not UTF-8. Rename the file it names."
    )
    if argument.startswith("~") and _parses(argument):
        return argument
    left, equals, value = argument.partition("=")
    key = left.lstrip("+")
    require(
        bool(equals) and _parses(f"{left}=1"),
        f"Cannot read the argument '{argument}'. Write KEY=VALUE with no space around the =, and put a value that "
        "has spaces in quotes: 'spec.formula=\"G(abs(x) < 2.4)\"'.",
    )
    if is_group(key.partition("@")[0]):
        # These groups always have an option, so Hydra would refuse to add one.
        return f"{key}={value}" if key in (*OPTIONS, "spec", "disturbance") else argument
    if value.startswith("~/"):
        value = str(Path(value).expanduser())
    if re.fullmatch(r"spec\.(formula|extra\..+)", key) and not value.startswith(("'", '"')) and value != "null":
        value = ",".join(map(quoted, _alternatives(value) if sweep else [value]))
    elif _is_one_path(key, value) or not (value.startswith(("'", '"', "[", "{")) or _parses(f"key={value}")):
        value = quoted(value)
    if not value.startswith(("'", '"')):
        require(max(_depths(value), default=0) <= MAX_NESTING, f"{key} is nested more than {MAX_NESTING} deep.")
    if not _parses(f"key={value}"):
        raise SafeRLError(
            f"Cannot read the value of {key}: {value}. Close every quote and bracket, and quote text inside a list "
            "or mapping, as in 'env.wrappers=[\"my file.py:Wrapper\"]' or 'spec.formula=\"G(abs(x) < 2.4)\"'."
        )
    # Without ++, OmegaConf's struct mode would refuse new entries of free-form mappings such as env.kwargs.
    return f"{left if key.startswith('hydra.') else f'++{key}'}={value}"


def _is_one_path(key: str, value: str) -> bool:
    """Whether the commas and brackets in it belong to a name, and are no sweep or list."""
    if value.startswith(("'", '"')) or not re.search(r"[,\[{]", value):
        return False
    # Unlike Path.exists, this does not raise for a value that is too long for a name.
    return key in ("hydra.run.dir", "hydra.sweep.dir") or os.path.lexists(re.sub(r"(?<=\.py):\w+$", "", value))


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except (OverrideParseException, RecursionError):
        return False
    return True


def quoted(text: str) -> str:
    # In Hydra's quoted strings a backslash is special only before the quote.
    return "'" + re.sub(r"(\\+)(?='|\Z)", r"\1\1", text).replace("'", r"\'") + "'"


def _depths(text: str) -> list[int]:
    """How many brackets are open after each character."""
    return list(accumulate((character in "([{") - (character in ")]}") for character in text))


def _alternatives(formulas: str) -> list[str]:
    """Split at the commas that stand outside all brackets."""
    commas = [index for index, depth in enumerate(_depths(formulas)) if formulas[index] == "," and depth == 0]
    return [formulas[start + 1 : end] for start, end in pairwise([-1, *commas, len(formulas)])]
