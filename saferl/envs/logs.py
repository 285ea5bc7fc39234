"""Recorded trajectories: from CSV, Parquet or an earlier run."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.errors import SafeRLError, did_you_mean, require
from saferl.core.result import Scope
from saferl.core.trace_file import load_traces, read_parquet
from saferl.core.traces import Traces
from saferl.envs.logs_settings import LogsSettings
from saferl.envs.logs_table import CellError, NumberReader, plain_name, read_csv

_TIME_COLUMNS = ("step", "time", "t", "timestep", "time_step", "timestamp")
_END_COLUMNS = ("terminated", "truncated", "done")
_RUN_FILES = ("traces.parquet", "smc/traces.parquet", "monitor/traces.parquet")


@dataclass(frozen=True, eq=False)
class Recording:
    traces: Traces
    path: Path
    #: What the reading assumed or left out.
    notes: tuple[str, ...] = ()
    #: True if these are known to be chosen from more episodes by how they went, so that they give no rates.
    selected: bool = False

    @property
    def scope(self) -> Scope:
        return Scope(
            f"the episodes in {self.path.name}", "as far as recorded", "as recorded", "as recorded", "recorded"
        )

    def require_unselected(self, what: str) -> None:
        require(
            not self.selected,
            f"{self.path} holds only some of a run's episodes, violating ones first, so no {what} follows from them. "
            "Record again with monitor.max_traces at least monitor.episodes, or with smc.keep_traces.",
        )


def read_logs(settings: LogsSettings | str | Path, formulas: str = "") -> Recording:
    """Columns that the text `formulas` names keep their spelling, and must be readable."""
    settings = settings if isinstance(settings, LogsSettings) else LogsSettings(str(settings))
    path = _locate(Path(settings.path))
    try:
        if path.suffix.lower() not in (".parquet", ".pq"):
            recording = _from_table(*read_csv(path, settings.episode), path, settings, formulas)
        elif b"saferl" in (pq.read_schema(path).metadata or ()):
            recording = _from_run(path)
        else:
            recording = _from_table(_read_parquet(path), ",", path, settings, formulas)
    except CellError as error:
        raise SafeRLError(f"{path}, {error}") from error
    except (OSError, pa.ArrowException) as error:
        raise SafeRLError(f"env.path: cannot read {path} ({str(error).rstrip('.')}). Save or copy it again.") from error
    traces = recording.traces
    if settings.finished is not None:
        traces = replace(traces, finished=np.full(len(traces), settings.finished))
    if settings.cost_key != "cost":
        cost = _find(settings.cost_key, list(traces.signals), "env.cost_key", path)
        of_steps = traces.step_signals | {"cost"} if cost in traces.step_signals else traces.step_signals - {"cost"}
        traces = replace(traces, signals={**traces.signals, "cost": traces[cost]}, step_signals=of_steps)
    return replace(recording, traces=traces)


def _locate(path: Path) -> Path:
    require(path.exists(), f"env.path: there is no file {path.resolve()}.")
    require(path.suffix.lower() not in (".xlsx", ".xls", ".ods"), f"{path} is a workbook. Save it as 'CSV UTF-8'.")
    found = [file for file in (path, *(path / name for name in _RUN_FILES)) if file.is_file()]
    require(bool(found), f"env.path: {path} holds no traces.parquet. Give a CSV or Parquet file, or a run's folder.")
    return found[0]


def _from_run(path: Path) -> Recording:
    traces = load_traces(path)
    require(len(traces) > 0, f"{path} has no episodes.")
    if path.parent.name == "monitor":
        ran = 0
        with suppress(OSError, ValueError, KeyError, TypeError):
            summary = json.loads((path.parent.parent / "summary.json").read_bytes())
            ran = int(summary["stages"]["monitor"]["metrics"]["episodes"])
        if ran:
            return _noting_selection(traces, path, ran > len(traces))
    return _noting_selection(traces, path, int(np.ptp(traces.episodes)) >= len(traces))


def _noting_selection(traces: Traces, path: Path, selected: bool) -> Recording:
    note = "The earlier run saved only some of its episodes, violating ones first, so rates among them mean nothing."
    return Recording(traces.select(traces.episodes.argsort()), path, (note,) * selected, selected)


def _read_parquet(path: Path) -> pd.DataFrame:
    """Indexed by row number. A column of equally long lists becomes `name[0]`, `name[1]` and so on."""
    table = read_parquet(path).flatten()
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column.to_pandas().rename(name)
        if pa.types.is_nested(column.type):
            with suppress(ValueError, TypeError):
                columns += [pd.Series(row, name=f"{name}[{i}]") for i, row in enumerate(np.stack(list(cells), axis=1))]
        elif not name.startswith("__index_level_"):
            numeric = pd.api.types.is_numeric_dtype(cells)
            columns.append(cells if numeric else cells.astype(str).where(cells.notna(), "").str.strip())
    require(bool(columns), f"{path} has no columns of numbers.")
    return pd.concat(columns, axis=1).set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))


def _from_table(table: pd.DataFrame, delimiter: str, path: Path, settings: LogsSettings, formulas: str) -> Recording:
    require(len(table) > 0, f"{path} has a header but no rows.")
    table = table.set_axis(_signal_names(list(table.columns), path, formulas), axis=1)
    names = list(table.columns)
    episode = _find(settings.episode, names, "env.episode", path)
    usual = [name for usual in _TIME_COLUMNS for name in names if plain_name(name) == usual]
    time = _find(settings.time, names, "env.time", path) if settings.time else next(iter(usual), None)
    texts = [name for name in names if not pd.api.types.is_numeric_dtype(table[name])]
    read_text = NumberReader((table[name] for name in texts if name != episode), settings.decimal, delimiter)

    def numbers(name: str) -> Floats:
        return read_text(table[name]) if name in texts else table[name].to_numpy(np.float64)

    labels = _episode_labels(table[episode], numbers)
    times = _times(table[time], numbers) if time else np.arange(len(table), dtype=np.float64)
    order = np.lexsort((times, labels))
    labels, times, table = labels[order], times[order], table.iloc[order]
    same = labels[1:] == labels[:-1]
    repeated = np.append(False, same & (times[1:] == times[:-1]))
    _refuse_rows(table, repeated, f"its {episode} and {time} occur twice. Remove one row, or name another env.time")

    signals, notes = {time: times} if time else {}, []
    needed = (*_END_COLUMNS, "reward", "cost", plain_name(settings.cost_key))
    for name in names:
        try:
            signals |= {} if name in (episode, time) else {name: numbers(name)}
        except CellError as error:
            if name in needed or _mentions(formulas, name):
                raise
            notes.append(f"The column '{name}' is left out: {error}")
    offsets = np.concatenate([[0], np.flatnonzero(~same) + 1, [len(table)]])
    traces = Traces(
        signals, offsets, labels[offsets[:-1]], _finished(table, signals, offsets), _of_steps(signals, offsets)
    )
    if settings.finished is None and signals.keys().isdisjoint(_END_COLUMNS):
        notes.append("No column terminated, truncated or done marks the ends, so each episode is taken to be complete.")
    if time is None:
        notes.append("There is no time column, so each episode's rows are taken in the order of the file.")
    elif len(gaps := np.diff(times)[same]) and gaps.max() > 1.5 * gaps.min():
        notes.append(f"'{time}' does not rise evenly. Formulas count rows, and see nothing of what lies between them.")
    return Recording(
        replace(traces, signals={"step": traces.positions.astype(np.float64)} | signals), path, tuple(notes)
    )


def _signal_names(headers: list[str], path: Path, formulas: str) -> list[str]:
    """In lower case with underscores, unless that would merge two or a formula spells one as the header does."""
    shared = Counter(map(plain_name, headers))

    def name(header: str) -> str:
        plain = plain_name(header)
        as_written = _mentions(formulas, header) and not _mentions(formulas, plain)
        return header if shared[plain] > 1 or (as_written and plain not in (*_END_COLUMNS, "reward", "cost")) else plain

    for header, count in Counter(headers).items():
        require(count == 1, f"{path} has {count} columns named '{header}'. Rename or remove all but one.")
    return [name(header) for header in headers]


def _mentions(formulas: str, name: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", formulas) is not None


def _find(wanted: str, names: list[str], key: str, path: Path) -> str:
    found = [wanted] if wanted in names else [name for name in names if plain_name(name) == plain_name(wanted)]
    require(len(found) == 1, f"{key}: {path} has no column '{wanted}'. {did_you_mean(wanted, names)}")
    return found[0]


def _episode_labels(column: "pd.Series[str]", numbers: Callable[[str], Floats]) -> Ints:
    """The episodes' own numbers, or else 0, 1, 2 and so on in the order of their first rows."""
    _refuse_rows(column, (column.isna() | (column == "")).to_numpy(), f"'{column.name}' is empty. Fill it in every row")
    codes, distinct = column.factorize()
    with suppress(CellError):
        values = numbers(str(column.name))
        if (np.abs(values) < 2**53).all() and (values == values.round()).all():
            return values.astype(np.int64)
    first_rows = np.unique(codes, return_index=True)[1]
    numbered = np.array([str(label).isdecimal() for label in distinct])
    if np.mean(numbered) >= 0.5:
        # Among numbered episodes, a word is a line of totals or a remark.
        _refuse_rows(column.iloc[first_rows], ~numbered, f"'{column.name}' is not a number here. Remove the line")
    return codes.astype(np.int64)


def _times(column: "pd.Series[str]", numbers: Callable[[str], Floats]) -> Floats:
    """Timestamps become seconds since the first."""
    try:
        times = numbers(str(column.name))
    except CellError:
        if not re.match(r"\d{4}-\d\d-\d\d", column.iloc[0]):
            raise
        stamps = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        times = np.asarray((stamps - stamps.min()).dt.total_seconds(), np.float64)
    _refuse_rows(column, ~np.isfinite(times), f"'{column.name}' needs a number or a time like 2024-01-31 12:00:00")
    return times


def _finished(table: pd.DataFrame, signals: Mapping[str, Floats], offsets: Ints) -> Bools:
    last = offsets[1:] - 1
    if not (marks := [signals[name] > 0 for name in _END_COLUMNS if name in signals]):
        return np.ones(len(last), bool)
    ended = np.any(marks, axis=0)
    finished: Bools = ended[last]
    ended[last] = False
    _refuse_rows(table, ended, "the episode ends here, yet it has later rows. Give each episode a number of its own")
    return finished


def _of_steps(signals: Mapping[str, Floats], offsets: Ints) -> frozenset[str]:
    """A column that is empty in the first row of every episode describes the step that led to each later row."""
    return frozenset(name for name, values in signals.items() if np.isnan(values[offsets[:-1]]).all())


def _refuse_rows(rows: "pd.DataFrame | pd.Series[str]", faulty: Bools, problem: str) -> None:
    if faulty.any():
        raise CellError(f"{rows.index.name} {rows.index[int(faulty.argmax())]}: {problem}.")
