"""Traces as one Parquet file with a row for each position. docs/monitor.md describes the format."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from saferl.core.arrays import Array
from saferl.core.errors import require
from saferl.core.stored import check_format, reading
from saferl.core.traces import Traces

if TYPE_CHECKING:
    from pyarrow import Table

FORMAT = 1
#: Parquet compresses so well that its size says nothing about the memory it takes.
MAX_VALUES = 1 << 29
_KEY = b"saferl"
_INDEX = ("episode", "position", "finished")


def save_traces(traces: Traces, path: Path | str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    lengths = traces.steps + 1
    index = (np.repeat(traces.episodes, lengths), traces.positions, np.repeat(traces.finished, lengths))
    columns: dict[str, Array] = dict(zip(_INDEX, index, strict=True))
    column_of = {}
    for name, values in traces.signals.items():
        column = name
        while column in columns:
            column = f"signal.{column}"
        column_of[name], columns[column] = column, values
    step_signals = sorted(traces.step_signals & traces.signals.keys())
    header = {"format": FORMAT, "signals": column_of, "step_signals": step_signals}
    # Real numbers seldom repeat, so a dictionary of them would only cost time.
    pq.write_table(
        pa.table(columns, metadata={_KEY: json.dumps(header)}),
        path,
        use_dictionary=list(_INDEX),
        write_page_checksum=True,
    )


def read_parquet(path: Path | str) -> "Table":
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        require(
            values <= MAX_VALUES,
            f"{path} holds {values:,} values, and the limit is {MAX_VALUES:,}. Keep fewer columns or episodes in it.",
        )
        return file.read()


def load_traces(path: Path | str) -> Traces:
    import pyarrow as pa

    require(Path(path).is_file(), f"There is no file {Path(path).resolve()}.")
    with reading(path, "a trace file", pa.ArrowException):
        table = read_parquet(path)
        require(_KEY in (table.schema.metadata or ()), f"{path} is not a trace file saved by saferl: it has no header.")
        header = json.loads(table.schema.metadata[_KEY])
        check_format(path, header["format"], FORMAT)
        episodes, positions, finished = (table[name].to_numpy() for name in _INDEX)
        signals = {name: np.array(table[column].to_numpy(), np.float64) for name, column in header["signals"].items()}
        step_signals = frozenset(header["step_signals"])
    starts = np.flatnonzero(positions == 0)
    offsets = np.append(starts, len(positions))
    traces = Traces(signals, offsets, episodes[starts].astype(np.int64), finished[starts].astype(bool), step_signals)
    require(
        offsets[0] == 0
        and np.array_equal(positions, traces.positions)
        and np.array_equal(episodes, np.repeat(traces.episodes, traces.steps + 1)),
        f"{path}: the rows of each episode must follow each other, with the positions 0, 1, 2 and so on.",
    )
    return traces
