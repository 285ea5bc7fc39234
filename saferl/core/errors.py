"""The error that users see as one message."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_LISTED_NAMES = 12


class SafeRLError(Exception):
    """A fault in what the user gave. The message names the cause and the fix."""


@contextmanager
def explained(problem: str, advice: str) -> Iterator[None]:
    """For code that is not saferl's and may raise anything. Only the first line of its message is kept."""
    try:
        yield
    except SafeRLError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise SafeRLError(f"{problem} ({type(error).__name__}: {cause}). {advice}") from error


def did_you_mean(name: str, options: Iterable[str]) -> str:
    """A sentence that names the option nearest to `name` or, if none is near, the first few options."""
    known = list(options)
    by_lower_case = {option.lower(): option for option in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    more = ", ..." if len(known) > _LISTED_NAMES else ""
    return f"Available: {', '.join(known[:_LISTED_NAMES]) or 'none'}{more}."


def require(condition: bool, message: str) -> None:
    """Refuse a setting unless `condition` holds."""
    if not condition:
        raise SafeRLError(message)


def explain_system_fault(error: OSError | MemoryError) -> str:
    if isinstance(error, MemoryError):
        return (
            f"The run needs more memory than it may use. {error}".strip(". ")
            + ". Lower the episodes, horizons, grids or networks that you set, or workers."
        )
    return (
        f"Cannot read or write {error.filename or 'a file'}: {error.strerror or error}. Check the path, its "
        "permissions and the free space. hydra.run.dir, hydra.sweep.dir and cache choose where saferl writes."
    )
