"""What all of saferl's own files share: a format version, one message for damage, and being written whole."""

import json
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from saferl.core.errors import SafeRLError, require

#: What reading a file raises if it is cut short, altered or of another kind.
DAMAGE = (
    OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError,
    zipfile.BadZipFile, zlib.error,
)  # fmt: skip


@contextmanager
def reading(path: Path | str, what: str, *more: type[Exception]) -> Iterator[None]:
    """`what` is the kind of file, as in "a shield". An entry that the block finds missing or malformed is damage."""
    damage: tuple[type[Exception], ...] = (*DAMAGE, *more)
    try:
        yield
    except FileNotFoundError as error:
        raise SafeRLError(f"There is no file {Path(path).resolve()}. Give the path of {what}.") from error
    except damage as error:
        raise SafeRLError(
            f"{path} is damaged, or not {what} saved by saferl ({type(error).__name__}: {str(error).rstrip('.')}). "
            "Copy it again, or make it anew."
        ) from error


def check_format(path: Path | str, found: object, *known: int) -> None:
    require(
        found in known,
        f"{path} has format {found}, but this saferl reads format {' or '.join(map(str, known))}. Upgrade saferl.",
    )


@contextmanager
def reading_json(path: Path | str, what: str, *formats: int) -> Iterator[Any]:
    with reading(path, what):
        record = json.loads(Path(path).read_bytes())
        check_format(path, record["format"], *formats)
        yield record


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft that then takes the place of `path`. A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
