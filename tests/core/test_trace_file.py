import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from saferl.core.errors import SafeRLError
from saferl.core.trace_file import load_traces, save_traces
from saferl.core.traces import Traces

TRACES = Traces(
    {
        "obs[0]": np.array([0.1, np.inf, -3, 4]),
        "position": np.arange(4.0) + 9,
        "reward": np.array([np.nan, 1, 2, np.nan]),
    },
    np.array([0, 3, 4]),
    np.array([7, 2]),
    np.array([True, False]),
    frozenset(["reward"]),
)


@pytest.fixture
def path(tmp_path):
    save_traces(TRACES, tmp_path / "traces.parquet")
    return tmp_path / "traces.parquet"


def test_traces_come_back_as_they_were(path):
    np.testing.assert_equal(vars(load_traces(path)), vars(TRACES))


def test_the_file_is_an_ordinary_table(path):
    table = pq.read_table(path).to_pydict()
    assert list(table) == ["episode", "position", "finished", "obs[0]", "signal.position", "reward"]
    assert (table["episode"], table["position"]) == ([7, 7, 7, 2], [0, 1, 2, 0])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda table: table.replace_schema_metadata({"saferl": json.dumps({"format": 2})}), "Upgrade saferl"),
        (lambda table: table.replace_schema_metadata(None), "no header"),
        (lambda table: table.drop_columns("reward"), "not a trace file"),
        (lambda table: table.take(pa.array([0, 2, 1, 3])), "follow each other"),
        (lambda table: table.slice(1), "follow each other"),
    ],
)
def test_a_changed_file_is_refused(path, change, words):
    pq.write_table(change(pq.read_table(path)), path)
    with pytest.raises(SafeRLError, match=words):
        load_traces(path)


def test_a_cut_or_missing_file_is_refused(path):
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(SafeRLError, match="not a trace file"):
        load_traces(path)
    with pytest.raises(SafeRLError, match="no file"):
        load_traces(path.with_name("other.parquet"))
