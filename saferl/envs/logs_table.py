"""Tables as people save them: finding the header, and turning cells into numbers."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError, did_you_mean, require

MAX_CSV_BYTES = 1 << 30
MAX_COLUMNS = 10_000
MAX_TITLE_LINES = 100
_MAX_LINE = 1 << 20
_DELIMITERS = ",;\t|"
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"} | dict.fromkeys(("", "na", "n/a", "#n/a", "null"), "nan")
# By the decimal mark's name: the mark, and the one that then groups thousands.
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_SPACES = " '\u00a0\u202f"
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"


class CellError(SafeRLError):
    """A column that cannot be read as numbers. That is a fault only if the column is needed."""


def plain_name(header: str) -> str:
    """`Pole Angle` becomes `pole_angle`."""
    return "_".join(header.lower().split())


def read_csv(path: Path, episode: str) -> tuple[pd.DataFrame, str]:
    """Cells as text, indexed by line number, and the delimiter. The header is the first line that names `episode`."""
    require(path.stat().st_size <= MAX_CSV_BYTES, f"{path} is above {MAX_CSV_BYTES >> 30} GiB. Save it as Parquet.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            line, delimiter, header = _find_header(file, path, episode)
            file.seek(0)
            for _ in range(line - 1):
                file.readline()
            # A spare column takes the delimiter that some programs put at the end of each row.
            cells = pd.read_csv(
                file, sep=delimiter, names=range(len(header) + 1), dtype=str, na_filter=False, skip_blank_lines=False,
                skipinitialspace=True,
            )  # fmt: skip
    except UnicodeDecodeError as error:
        raise SafeRLError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as Parquet.") from error
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_cells(path, int(found[1]) + line - 1) from error
        raise SafeRLError(
            f"{path} is not valid CSV. Check that every quote is closed ({str(error).strip()})"
        ) from error
    except csv.Error as error:
        raise SafeRLError(f"{path} is not valid CSV: {error}.") from error
    cells = cells.fillna("").apply(lambda column: column.str.strip()).set_axis(cells.index + line)
    filled = cells != ""
    if (spare := filled[len(header)]).any():
        raise _too_many_cells(path, int(spare.idxmax()))
    # Files that were joined repeat their header.
    cells = cells[filled.any(axis=1) & (cells != cells.iloc[0]).any(axis=1)]
    named = [index for index, name in enumerate(header) if name]
    return cells[named].set_axis([header[index] for index in named], axis=1).rename_axis("line"), delimiter


def _find_header(file: TextIO, path: Path, episode: str) -> tuple[int, str, list[str]]:
    widest: list[str] = []
    for line in range(1, MAX_TITLE_LINES + 2):
        text = file.readline(_MAX_LINE)
        require(len(text) < _MAX_LINE and "\0" not in text, f"{path} is not a table in UTF-8. Save it as 'CSV UTF-8'.")
        splits = {mark: next(csv.reader([text], delimiter=mark, skipinitialspace=True), []) for mark in _DELIMITERS}
        for delimiter, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            names = [cell.strip() for cell in cells]
            require(len(names) <= MAX_COLUMNS, f"{path} has more than {MAX_COLUMNS:,} columns.")
            if sum(map(bool, names)) > 1 and plain_name(episode) in map(plain_name, names):
                return line, delimiter, names
            widest = max(widest, [name for name in names if name], key=len)
    require(bool(widest), f"{path} is empty.")
    raise SafeRLError(
        f"{path} has no header with the column '{episode}' and another. Name the column that tells episodes apart with "
        f"env.episode, and separate columns by commas, semicolons or tabs. {did_you_mean(episode, widest)}"
    )


def _too_many_cells(path: Path, line: int) -> SafeRLError:
    return SafeRLError(
        f"{path}, line {line}: there are more cells than the header has names. If numbers have commas in them, put "
        "them in quotes or separate the columns by semicolons."
    )


class NumberReader:
    """One decimal mark serves the whole file. A number that could be read in two ways is refused."""

    def __init__(self, texts: Iterable["pd.Series[str]"], decimal: str | None, delimiter: str) -> None:
        self._stated = decimal is not None
        votes = dict.fromkeys(_MARKS, 0)
        for cells in () if decimal else texts:
            marked = cells[cells.str.contains("[.,]") & ~cells.str.fullmatch(_AMBIGUOUS)]
            for name in votes:
                votes[name] += int(marked.str.lower().str.fullmatch(_pattern(name)).sum())
        shown = max(votes, key=lambda name: votes[name]) if any(votes.values()) else None
        self._decimal = decimal or shown or ("point" if delimiter == "," else None)

    def __call__(self, column: "pd.Series[str]") -> Floats:
        mark, grouping = _MARKS[self._decimal or "point"]
        cells = column.str.lower().str.replace("\u2212", "-").replace(_WORDS)
        # A cell such as 1,234.5 shows that this column groups its thousands.
        if not self._stated and not cells.str.contains(f"[{grouping}][0-9]{{3}}[{mark}]").any():
            doubtful = cells.str.fullmatch(_AMBIGUOUS)
            if self._decimal:
                doubtful &= cells.str.contains(grouping, regex=False)
            _refuse(column, doubtful, "could be a fraction or thousands. Set env.decimal=point or env.decimal=comma")
        valid = cells.str.fullmatch(rf"{_pattern(self._decimal or 'point')}|[+-]?(?:nan|inf|infinity)")
        _refuse(column, ~valid, f"is not a number with a decimal {self._decimal or 'point'}, nor TRUE or FALSE")
        digits = cells.str.replace(f"[{grouping}{_SPACES}]", "", regex=True).str.replace(mark, ".", regex=False)
        return np.asarray(digits.astype("float64[pyarrow]"), np.float64)


def _pattern(decimal: str) -> str:
    mark, grouping = _MARKS[decimal]
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?"


def _refuse(column: "pd.Series[str]", faulty: "pd.Series[bool]", problem: str) -> None:
    if faulty.any():
        row = int(faulty.argmax())
        place = f"{column.index.name} {column.index[row]}"
        raise CellError(f"{place}, column '{column.name}': {column.iloc[row][:60]!r} {problem}.")
