"""The real command in processes of its own: launchers, kills, a server, a browser, a cluster and a wheel."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
import requests

from saferl.runner.output.saved import load_jobs, load_record

pytestmark = pytest.mark.extras

ROOT = Path(__file__).resolve().parents[2]
SAFERL = [sys.executable, "-m", "saferl"]
SMALL = ["monitor.episodes=4", "workers=1", "hydra.run.dir=out", "hydra.sweep.dir=sweep"]
# While the file `gate` names this Ray node or an existing path, the agent waits and notes its process.
GATED = """
import os, time
from contextlib import suppress
from pathlib import Path

def act(observation):
    with suppress(FileNotFoundError):
        while (gate := Path("gate").read_text()) == os.environ.get("NODE") or Path(gate).exists():
            if not Path("waiting").exists():
                Path("waiting").write_text(str(os.getpid()))
            time.sleep(0.05)
    return int(observation[2] + 0.3 * observation[3] > 0.03)
"""
MINE = ["agent=python", "agent.target=mine.py:act", "env.max_steps=40"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("mine.py").write_text(GATED)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def started(*command, **options):
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        kill(process)


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def child_runs(uri, folder="sweep"):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    parent = client.get_run(load_record(Path(folder)).mlflow_run_id).info
    return client.search_runs([parent.experiment_id], f"tags.mlflow.parentRunId = '{parent.run_id}'")


def test_eight_jobs_at_once_train_once_and_lose_no_run(tmp_path):
    agent = ["env=watertank", "agent.steps=2000", "monitor.episodes=1,2,3,4,5,6,7,8"]
    run(*SAFERL, "-m", *SMALL[1:], *agent, "hydra/launcher=joblib", "hydra.launcher.n_jobs=8")
    runs = child_runs(f"sqlite:///{tmp_path}/mlflow.db")
    assert [one.info.status for one in runs] == ["FINISHED"] * 8
    assert sorted(one.data.metrics["monitor/episodes"] for one in runs) == list(range(1, 9))
    assert sorted(one.data.metrics["agent/cached"] for one in runs) == [0] + [1] * 7


def test_a_sweep_survives_kills(tmp_path):
    command = [*SAFERL, "-m", *SMALL, "env=watertank", "agent.steps=100000", "seed=0,1"]
    while_creating_the_store, while_training = "mlflow.db.*/mlflow.db", ".saferl/cache/*.partial"
    for moment in (while_creating_the_store, while_training, "sweep/1/agent"):
        with started(*command) as process:
            wait_for(lambda moment=moment: any(Path().glob(moment)), process)
    assert "Job 0 has finished before" in run(*command)
    assert pd.read_csv("sweep/sweep/jobs.csv")["status"].tolist() == ["finished"] * 2
    statuses = sorted(one.info.status for one in child_runs(f"sqlite:///{tmp_path}/mlflow.db"))
    assert statuses == ["FINISHED"] * 2 + ["KILLED"] * 2


def test_submitit_runs_a_sweep():
    pytest.importorskip("submitit")
    run(*SAFERL, "-m", *SMALL, *MINE, "seed=5", "tracking.enabled=false", "hydra/launcher=submitit_local")
    assert [job.settings["seed"] for job in load_jobs(load_record(Path("sweep")))] == ["5"]


@contextmanager
def mlflow_server(port):
    flags = ["--host=127.0.0.1", f"--port={port}", "--workers=1", "--backend-store-uri=sqlite:///server.db"]
    quiet = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with started(sys.executable, "-m", "mlflow", "server", *flags, env=quiet) as server:
        wait_for(lambda: listens(port), server)
        requests.get(f"http://127.0.0.1:{port}/health", timeout=120)
        yield server


def page(url):
    """The document after its scripts have run. No name resolves, so the page can reach only this machine."""
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --virtual-time-budget=20000 --window-size=1500,800 --dump-dom"
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        root = ["--no-sandbox"] * (os.geteuid() == 0)
        return run("chromium", *flags.split(), rules, *root, f"--user-data-dir={profile}", url)


def test_a_server_that_dies_costs_no_result_and_a_browser_shows_it_all():
    from mlflow import MlflowClient

    port, name = free_port(), "<img src=x id=injected>"
    uri = f"http://127.0.0.1:{port}"
    tracked = [f"tracking.uri={uri}", f"tracking.run_name={name}"]
    Path("gate").write_text("sweep/1")
    with mlflow_server(port) as server, started(*SAFERL, "-m", *SMALL, *MINE, "seed=0,1,2", *tracked) as sweep:
        wait_for(Path("waiting").exists, sweep)
        kill(server)
        Path("gate").unlink()
        assert sweep.wait(300) == 0
    jobs = load_jobs(load_record(Path("sweep")))
    assert [(job.status, bool(job.mlflow_error)) for job in jobs] == [("finished", seed > 0) for seed in range(3)]

    with mlflow_server(port):
        link = run(*SAFERL, "--upload", "sweep", *tracked).partition("MLflow: open ")[2].split()[0]
        client, runs = MlflowClient(uri), child_runs(uri)
        assert [(one.info.status, one.data.metrics["monitor/episodes"]) for one in runs] == [("FINISHED", 4)] * 3
        for one in runs:
            assert {"model", "report.html", "episodes.csv"} <= {
                file.path for file in client.list_artifacts(one.info.run_id)
            }
        if shutil.which("chromium") is None:
            pytest.skip("the browser's part needs chromium on PATH")
        table = page(link)
        assert "Run Name" in table
        assert "&lt;img src=x id=injected&gt;" in table
        assert 'id="injected"' not in table
        artifacts = f"{link.partition('?')[0]}/{load_record(Path('sweep')).mlflow_run_id}/artifacts"
        assert "<iframe" in page(f"{artifacts}/report.html")
        assert 'alt="sweep/monitor_return_mean.png"' in page(f"{artifacts}/sweep/monitor_return_mean.png")


@pytest.fixture
def cluster(monkeypatch):
    """Two nodes of one core, from Ray's own kit for tests: the head's address, and a function that kills the other."""
    # Ray's sockets need a short path.
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file the head asks cloud providers' metadata services where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # The second keeps Ray on the loopback address, on Linux too. Ray reads it when it is imported.
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_worker_niceness": "0",
        }
        settings |= {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        for key, value in settings.items():
            monkeypatch.setenv(key, value)
        nodes = pytest.importorskip("ray.cluster_utils").Cluster()
        small = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
        try:
            nodes.add_node(include_dashboard=False, **small)
            with monkeypatch.context() as marked:
                marked.setenv("NODE", "second")
                second = nodes.add_node(**small)
            assert nodes.address.startswith("127.0.0.1:")
            yield nodes.address, lambda: nodes.remove_node(second, allow_graceful=False)
        finally:
            nodes.shutdown()


@contextmanager
def held_on_second_node(*command):
    """Yields the worker that waits there in mid-episode. Then the command must run to its end."""
    waiting = Path("waiting")
    waiting.unlink(missing_ok=True)
    Path("gate").write_text("second")
    with started(*command) as process:
        wait_for(lambda: waiting.exists() and waiting.read_text(), process)
        yield int(waiting.read_text())
        Path("gate").unlink()
        assert process.wait(600) == 0


def test_a_ray_cluster_gives_the_results_of_one_core_and_survives_losses(cluster):
    address, kill_second = cluster
    untracked = [*MINE, "tracking.enabled=false", "spec.params.theta_max=0.045", "monitor.episodes=4"]
    launcher = ["hydra/launcher=ray", f"hydra.launcher.ray.init.address={address}"]
    with held_on_second_node(*SAFERL, "-m", *untracked, *SMALL[1:], "seed=0,1,2", *launcher) as worker:
        os.kill(worker, signal.SIGKILL)
    assert pd.read_csv("sweep/sweep/jobs.csv")["status"].tolist() == ["finished"] * 3

    check = [*SAFERL, *untracked, "smc=sequential", "smc.epsilon=0.03"]
    search = ["stress=mcs", "stress.episodes=2500", "stress.baseline=10", "stress.top_k=1"]
    run(*check, *search, "workers=1", "hydra.run.dir=here")
    with held_on_second_node(*SAFERL, *untracked, *search, f"cluster={address}", "hydra.run.dir=searched"):
        pass
    here, there = (load_record(Path(folder)).stages["stress"].result.metrics for folder in ("here", "searched"))
    assert here["failures"] == there["failures"] > 0
    assert here["best_log_likelihood"] == there["best_log_likelihood"]
    with held_on_second_node(*check, f"cluster={address}", "hydra.run.dir=there"):
        kill_second()
    here, there = (load_record(Path(folder)).stages["smc"].result.metrics for folder in ("here", "there"))
    assert here == there
    assert 0 < here["estimate"] < 1


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_from_an_empty_folder(tmp_path, source):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=dist", ROOT)
        (package,) = Path("dist").glob("*.whl")
    # The dependencies are borrowed from this environment, whose editable saferl a plain path does not bring along.
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", f"--python={python}", "install", "--no-deps", package)
    (site,) = Path("venv").glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    Path("empty").mkdir()
    assert str(tmp_path) in run(python, "-c", "import saferl; print(saferl.__file__)", cwd="empty")
    quick = ["agent.steps=200", "verifier.horizon=1", "verifier.boxes=0", f"tracking.enabled={source == 'wheel'}"]
    run(tmp_path / "venv/bin/saferl", "env=cartpole", "verifier=smt", *quick, *SMALL, cwd="empty")
    assert json.loads(Path("empty/out/summary.json").read_text())["stages"]["verifier"]["verdict"] == "proved"
    if source == "wheel":
        robot = ["env=point_goal", "agent=random", "monitor.episodes=1", "tracking.enabled=false", *SMALL[1:]]
        run(tmp_path / "venv/bin/saferl", *robot, cwd="empty")
        assert load_record(Path("empty/out")).stages["monitor"].result.scope.dynamics == "real"
