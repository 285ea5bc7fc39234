"""Traces as one Parquet file with a row for each position. docs/monitor.md describes the format."""

import json
from pathlib import Path

import numpy as np

from saferl.core.arrays import Array
from saferl.core.errors import require
from saferl.core.stored import check_format, reading
from saferl.core.traces import Traces

FORMAT = 1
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
    pq.write_table(pa.table(columns, metadata={_KEY: json.dumps(header)}), path, use_dictionary=list(_INDEX))


def load_traces(path: Path | str) -> Traces:
    import pyarrow as pa
    import pyarrow.parquet as pq

    require(Path(path).is_file(), f"There is no file {Path(path).resolve()}.")
    with reading(path, "a trace file", pa.ArrowException):
        table = pq.ParquetFile(path).read()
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
