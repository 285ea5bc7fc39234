import io
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from saferl.remote.protocol import ProtocolError, encode, read_message
from saferl.remote.worker import Worker, WorkerError

DEMO = [sys.executable, str(Path(__file__).with_name("demo_worker.py"))]
GREETING = json.dumps({"protocol": "saferl", "version": 1, "service": "demo"})


def shell(script, **options):
    return Worker(["sh", "-c", script], "demo", **options)


def end_soon(pids):
    def alive(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
        return state and not state.startswith("Z")

    deadline = time.monotonic() + 10
    while any(map(alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not any(map(alive, pids))


def test_values_and_arrays_come_back_unchanged():
    arrays = {
        "large": np.random.default_rng(0).normal(size=(700, 500)).T,
        "special": np.array([np.nan, np.inf, -0.0], ">f4"),
        "empty": np.zeros((0, 3), np.int64),
        "scalar": np.array(True),
        "keys": np.array([2**64 - 1], np.uint64),
    }
    with Worker(DEMO, "demo") as worker:
        reply = worker.call("echo", name="é\n", nested={"a": [1, None]}, **arrays)
    assert (reply["name"], reply["nested"]) == ("é\n", {"a": [1, None]})
    for name, array in arrays.items():
        np.testing.assert_array_equal(reply[name], array.astype(array.dtype.name), strict=True)


def test_prints_go_to_stderr_and_a_failed_call_leaves_it_working(capsys):
    with Worker(DEMO, "demo") as worker:
        assert worker.call("chatter") == {"read": ""}
        for call, message in (("fail", "ZeroDivisionError"), ("unheard_of", "no call 'unheard_of'")):
            with pytest.raises(WorkerError, match=message):
                worker.call(call)
        assert worker.call("echo", x=1) == {"x": 1}
    out, err = capsys.readouterr()
    assert not out and "from Python" in err and "from C" in err


def test_several_work_at_once(tmp_path):
    with Worker(DEMO, "demo", timeout=30) as first, Worker(DEMO, "demo", timeout=30) as second:
        first.send("meet", mine=str(tmp_path / "a"), other=str(tmp_path / "b"))
        second.send("meet", mine=str(tmp_path / "b"), other=str(tmp_path / "a"))
        assert first.receive() == second.receive() == {}


@pytest.mark.parametrize(("call", "message"), [("die", r"(?s)exit status 3.*last words"), ("hang", "no answer in 0.3")])
def test_a_dead_or_hanging_worker_is_reported_and_leaves_nothing(call, message):
    worker = Worker(DEMO, "demo")
    pids = worker.call("spawn")["pids"]
    worker.timeout = 0.3 if call == "hang" else 30
    with pytest.raises(WorkerError, match=message):
        worker.call(call)
    assert end_soon(pids)
    with pytest.raises(WorkerError, match="closed"):
        worker.call("echo")


def test_no_orphan_stays_when_the_caller_is_killed():
    script = (
        f"import time; from saferl.remote.worker import Worker; worker = Worker({DEMO}, 'demo');"
        "pids = worker.call('spawn')['pids']; worker.send('hang'); print(*pids, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as caller:
        pids = caller.stdout.readline().split()
        caller.kill()
    assert len(pids) == 2 and end_soon(pids)


def test_a_worker_that_reads_nothing_cannot_block_the_caller():
    with pytest.raises(WorkerError, match="no answer"):
        shell(f"echo '{GREETING}'; sleep 600", timeout=0.3).call("echo", data=np.zeros(1 << 20))


def test_another_language_after_a_login_banner():
    with shell(f"""echo Welcome; echo 7; echo '{GREETING}'; read request; printf '{{"x": 2}}\\r\\n'""") as worker:
        assert worker.call("anything") == {"x": 2}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"echo '{GREETING.replace('1', '2')}'; cat", "speaks version 2"),
        (f"echo '{GREETING.replace('demo', 'other')}'; cat", "service 'other'"),
        (f"echo '{GREETING}'; echo stray print; cat", "stray print.*not the header"),
        ("yes", "no greeting"),
        ("kill -s KILL $$", "signal 9"),
    ],
)
def test_a_broken_conversation_is_named(script, message):
    with pytest.raises(WorkerError, match=message):
        shell(script).call("echo")


def test_a_missing_program_is_named():
    with pytest.raises(WorkerError, match=r"no-such-program.*cannot be started"):
        Worker(["./no-such-program"], "demo")


@pytest.mark.parametrize(
    ("kind", "shape"), [("object", [1]), ("uint8", [-1]), ("uint8", [1.5]), ("float64", [1 << 30]), ("uint8", [1] * 99)]
)
def test_impossible_arrays_are_refused_before_they_are_read(kind, shape):
    header = json.dumps({"arrays": [{"name": "x", "type": kind, "shape": shape}]})
    with pytest.raises(ProtocolError):
        read_message(io.BytesIO(f"{header}\n".encode()))


def test_the_bytes_on_the_wire_and_a_message_cut_short():
    content = encode({"call": "f", "x": np.array([[1, 2]], np.int32)})
    assert content == b'{"call": "f", "arrays": [{"name": "x", "type": "int32", "shape": [1, 2]}]}\n\1\0\0\0\2\0\0\0'
    for length in (0, 10, len(content) - 1):
        with pytest.raises(EOFError):
            read_message(io.BytesIO(content[:length]))
