"""Progress bars on long work. The library is silent unless it is called inside `show_progress()`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

_display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def show_progress(console: "Console | None" = None) -> Iterator[None]:
    """Draw the progress of everything that runs inside."""
    from rich.progress import Progress, TimeElapsedColumn

    with Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=console, transient=True) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """One bar. Yields a function that advances it by an amount."""
    display = _display.get()
    if display is None:
        yield lambda amount: None
        return
    from rich.markup import escape

    task = display.add_task(escape(label), total=total)
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        display.remove_task(task)
