"""Reading recorded trajectories."""

import json

import numpy as np
import pandas as pd
import pytest

from saferl.core.errors import SafeRLError
from saferl.core.trace_file import save_traces
from saferl.envs.logs import read_logs
from saferl.envs.logs_settings import LogsSettings

CLEAN = "episode,time,pole_angle,reward,terminated\n1,0,0.25,,0\n1,1,-1500.5,2,1\n2,0,0.125,,0\n2,1,3,1,0\n"


@pytest.fixture
def read(tmp_path):
    def read(text, formulas="", **keys):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_logs(LogsSettings(str(tmp_path / "log.csv"), **keys), formulas)

    return read


def assert_clean(traces):
    assert traces["pole_angle"].tolist() == [0.25, -1500.5, 0.125, 3]
    assert traces.episodes.tolist() == [1, 2]
    assert traces.finished.tolist() == [True, False]
    assert traces.total("reward").tolist() == [2, 1]
    assert set(traces.signals) == {"step", "time", "pole_angle", "reward", "terminated"}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;;;\r\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " , "),
        'sep=,\nRuns of "Monday, by episode\n\n' + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("episode,time,pole_angle", " Episode ,TIME,Pole  Angle"),
        CLEAN.replace(",0\n", ",FALSE\n").replace("2,1\n", "2,True\n"),
        CLEAN.replace("-1500.5", '"\u22121,500.5"').replace("0.125", "1.25E-1"),
        CLEAN.replace("0\n", "0,\n"),
        "\n".join("," + line for line in CLEAN.splitlines()),
        CLEAN.replace("2,0,", CLEAN.splitlines()[0] + "\n2,0,"),
        "\n".join(CLEAN.splitlines()[index] for index in (0, 4, 2, 3, 1)),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text):
    assert_clean(read(text).traces)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("episode,x\n", "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("episode", "episodes"), "env.episode.*Did you mean 'episodes'"),
        (CLEAN.replace("reward", "time"), "2 columns named 'time'"),
        ("title\n" + CLEAN.replace("0.125", "0,125"), "line 5: there are more cells"),
        ("title\n" + CLEAN.replace("0.125", "0,1,25"), "line 5: there are more cells"),
        (CLEAN + "2,1,3,1,0\n", "line 6: its episode and time occur twice"),
        (CLEAN + "1,2,3,1,0\n", "line 3: the episode ends here"),
        (CLEAN + ",2,3,1,0\n", "line 6: 'episode' is empty"),
        (CLEAN + "Total,2,3,1,0\n", "line 6: 'episode' is not a number"),
        (CLEAN + "2,,3,1,0\n", "line 6: 'time' needs a number"),
        (CLEAN.replace("0.125", "12 cm"), "line 4, column 'pole_angle': '12 cm' is not a number"),
        (CLEAN.replace("0.125", '"1,234"'), "line 4.*'1,234'.*env.decimal"),
        ("episode;pole_angle\n1;1.234\n", "line 2.*env.decimal"),
        ("episode;pole_angle\n1;0,5\n1;0,25\n1;0.5\n", "line 4.*decimal comma"),
        (CLEAN + '3,0,"1,1,0\n', "quote"),
        ("episode" + ",x" * 10_000, "10,000 columns"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_faulty_file_gets_a_message_with_the_cause(read, text, message):
    with pytest.raises(SafeRLError, match=message):
        read(text, "G(pole_angle < 1)")


@pytest.mark.parametrize(("decimal", "value"), [("point", 1234), ("comma", 1.234)])
def test_the_decimal_mark_can_be_stated(read, decimal, value):
    assert read("episode;x\n1;1,234\n", decimal=decimal).traces["x"] == [value]


def test_other_numbers_show_the_decimal_mark(read):
    assert read("episode;x;y\n1;1,234;0,5\n").traces["x"] == [1.234]
    assert read("episode;x\n1;1,234\n1;2,000.5\n").traces["x"].tolist() == [1234, 2000.5]


def test_named_columns_text_labels_and_timestamps(read):
    day = "2024-01-01"
    text = f"Run,When,Speed,Harm,Note\nb,{day} 10:00:02,2,1,ok\nb,{day} 10:00:00,1,0,\na,{day} 10:00:09,5,0,\n"
    recording = read(text, "G(Speed < 3)", episode="run", time="When", cost_key="Harm")
    assert recording.traces["Speed"].tolist() == [1, 2, 5]
    assert recording.traces["when"].tolist() == [0, 2, 9]
    assert recording.traces.total("cost").tolist() == [1, 0]
    assert recording.traces.finished.all()
    assert "'note' is left out" in recording.notes[0]
    assert "taken to be complete" in recording.notes[1]
    assert not read(text, episode="run", finished=False).traces.finished.any()


def test_missing_rows_are_pointed_out(read):
    assert "does not rise evenly" in read("episode,step,done\n1,0,0\n1,1,0\n1,3,1\n").notes[0]


def test_parquet_with_an_index_and_lists(tmp_path, read):
    read(CLEAN)
    table = pd.read_csv(tmp_path / "log.csv").astype({"terminated": bool})
    table.set_index("episode").to_parquet(tmp_path / "log.parquet")
    assert_clean(read_logs(tmp_path / "log.parquet").traces)
    table.assign(obs=list(np.arange(8.0).reshape(4, 2))).to_parquet(tmp_path / "log.parquet")
    assert read_logs(tmp_path / "log.parquet").traces["obs[1]"].tolist() == [1, 3, 5, 7]
    (tmp_path / "log.parquet").write_text("no")
    with pytest.raises(SafeRLError, match="cannot read"):
        read_logs(tmp_path / "log.parquet")


@pytest.mark.parametrize("ran", [2, 50])
def test_an_earlier_run_that_saved_only_its_worst_episodes_is_marked(tmp_path, read, ran):
    (tmp_path / "monitor").mkdir()
    save_traces(read(CLEAN).traces, tmp_path / "monitor" / "traces.parquet")
    (tmp_path / "summary.json").write_text(json.dumps({"stages": {"monitor": {"metrics": {"episodes": ran}}}}))
    recording = read_logs(tmp_path)
    assert_clean(recording.traces)
    assert recording.selected == (ran > 2)
