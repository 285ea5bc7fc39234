"""Inputs at and just past the limits in docs/limits.md. As a script, it tries them all under a cap on memory."""

import gzip
import io
import json
import resource
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from saferl.agents.factory import make_agent
from saferl.agents.sb3.file import read_zip
from saferl.agents.settings import RandomSettings
from saferl.core.array_file import reading_arrays, save_arrays
from saferl.core.errors import SafeRLError
from saferl.core.traces import Traces
from saferl.envs.factory import make_environment
from saferl.envs.logs import read_logs
from saferl.envs.settings import ClassicSettings, GridworldSettings
from saferl.monitor.monitor import monitor
from saferl.monitor.settings import MonitorSettings
from saferl.remote.protocol import ProtocolError, encode, read_message
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.runner.config.composition import compose
from saferl.spec.automaton import Automaton
from saferl.spec.parser import parse
from saferl.spec.spec import make_spec
from saferl.verify.vnnlib.files import read_instances
from saferl.verify.vnnlib.property import parse_property

CAP_BYTES = 3 << 29
TRACES = Traces.from_episodes([{"x": np.zeros(1000)}])
DECLARED = "(declare-const X_0 Real)(declare-const Y_0 Real)"


def written(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def judge(text):
    parse(text).evaluate(TRACES)


def settings_file(text):
    written("mine/experiment/large.yaml", f"defaults: [override /env: gym]\nenv: {{id: A-v0, kwargs: {text}}}")
    compose(["experiment=large"], config_dirs=[Path("mine")])


def aliases(levels):
    lists = (f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 8}]" for level in range(levels))
    settings_file(f"{{a0: &a0 1, {', '.join(lists)}}}")


def square_map(side):
    cells = "S" + "." * (side - 1) + f"\n{'.' * side}" * (side - 1)
    make_environment(GridworldSettings(str(written("map.txt", cells))))


def table(rows=1, title_lines=0):
    body = "".join(f"{row // 100},{row % 7}.5\n" for row in range(rows))
    read_logs(written("log.csv", "Title\n" * title_lines + f"episode,x\n{body}"))


def wide_table(columns):
    read_logs(
        written("log.csv", "episode" + "".join(f",x{i}" for i in range(columns - 1)) + "\n0" + ",1" * (columns - 1))
    )


def sparse_table(size):
    with written("log.csv", "episode,x\n").open("ab") as file:
        file.truncate(size)
    read_logs("log.csv")


def parquet(columns):
    table = {"episode": np.zeros(1 << 20, np.int8)} | {f"x{i}": pa.nulls(1 << 20) for i in range(columns - 1)}
    pq.write_table(pa.table(table), "log.parquet")
    read_logs("log.parquet")


def claiming(name, member, size):
    """An archive whose directory says that `member` unpacks to `size` bytes, as that of a zip bomb does."""
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr(member, b"")
        archive.getinfo(member).file_size = size
    return Path(name)


def arrays(path=None):
    save_arrays(Path("large.npz"), 1, {"zeros": np.zeros(1 << 22)})
    with reading_arrays(path or "large.npz", "a table", 1) as found:
        assert len(found["zeros"]) == 1 << 22


def packed_list(mebibytes):
    read_instances(written("instances.csv.gz", gzip.compress(b" " * (1 << 20)) * mebibytes + gzip.compress(b" ")))


def cases(count):
    choices = "(or " + "(<= Y_0 1)" * 10 + ")"
    parse_property(f"{DECLARED}(assert (or (and {choices * 5}) {'true ' * (count - 10**5)}))")


def array_message(size):
    header = {"arrays": [{"name": "x", "type": "uint8", "shape": [size]}]}
    read_message(io.BytesIO(encode(header) + bytes(min(size, 1 << 26))))


def random_loop(max_steps):
    env = make_environment(ClassicSettings("cartpole", max_steps))
    return Loop(env, make_agent(env, RandomSettings()))


def monitored(episodes):
    monitor(random_loop(3), make_spec("G(x < 1)"), MonitorSettings(episodes), workers=1)


#: By name: a function of a size, a large size that passes (or None), one that is refused, and words of the refusal.
CASES = {
    "formula length": (lambda size: judge("x" + "+x" * 9_000 + " " * (size - 18_001)), 100_000, 100_001, "the limit"),
    "formula depth": (lambda size: judge("X " * (size - 1) + "x"), 1_000, 1_001, "nested more than"),
    "window": (lambda size: judge(f"G[0,{size}] x U[7,{size}] x"), 10**15, 10**15 + 1, "cannot be a step"),
    "automaton states": (lambda size: Automaton(parse(f"WX[{size}] x")).can_reject(), 49_000, 50_001, "50,000 states"),
    "settings depth": (lambda size: settings_file("{a: " * (size - 2) + "1" + "}" * (size - 2)), 20, 21, "nested"),
    "settings size": (lambda size: settings_file("{}" + " " * size), 10**6, 2**20, "over 1 MiB"),
    "settings aliases": (aliases, 3, 9, "aliases written out"),
    "map": (square_map, 128, 129, "at most 128 rows"),
    "CSV rows": (table, 200_000, None, ""),
    "CSV title": (lambda size: table(title_lines=size), 100, 101, "no header"),
    "CSV columns": (wide_table, 200, 10_001, "more than 10,000 columns"),
    "CSV size": (sparse_table, None, 2**30 + 1, "above 1 GiB"),
    "Parquet": (parquet, 1, 513, "the limit is 536,870,912"),
    "agent zip": (lambda size: read_zip(claiming("a.zip", "data", size)), None, 2**30 + 1, "unpacks to over"),
    "archive": (lambda size: arrays(size and claiming("a.npz", "a.npy", size)), 0, 2**32 + 1, "unpacks to over"),
    "VNN-LIB size": (packed_list, None, 4096, "larger than 256 MiB"),
    "VNN-LIB depth": (
        lambda size: parse_property(f"{DECLARED}(assert {'(not ' * (size - 1)}true{')' * size}"), 100, 101, "nested",
    ),
    "VNN-LIB cases": (cases, 100_000, 100_001, "over 100000 cases"),
    "message": (array_message, 2**26, 2**31 + 1, "cannot have the shape"),
    "time limit": (lambda size: rollout(random_loop(size), 2), 10**6, 10**6 + 1, "Set env.max_steps"),
    "episodes in memory": (lambda size: rollout(random_loop(3), size, workers=1), 200_000, 10**7, "Ask for at most"),
    "monitor": (monitored, 200_000, 10**7 + 1, "smc=fixed keeps no rows"),
}  # fmt: skip


def outcome(function, size):
    try:
        if size is not None:
            function(size)
    except (SafeRLError, ProtocolError) as error:
        return str(error)
    return None


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    print(json.dumps({name: [outcome(case[0], size) for size in case[1:3]] for name, case in CASES.items()}))
