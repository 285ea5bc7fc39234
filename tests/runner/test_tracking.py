"""What reaches MLflow, and the ways in which MLflow goes wrong."""

import math
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from saferl.core.result import Curve, Result, Verdict


def test_a_run_arrives_with_a_model_that_loads(saferl, store, monkeypatch):
    import mlflow

    client, tracked = store
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    training = ["agent=dqn", "agent.steps=64", "agent.hidden=[8]", "agent.eval_episodes=2", "tracking.enabled=true"]
    run = saferl(*training)
    assert run.exit_status == 0, run.err
    run_id = run.summary["mlflow_run_id"]
    logged = client.get_run(run_id)
    assert logged.info.status == "FINISHED"
    assert logged.data.params.items() >= {"agent": "dqn", "agent.steps": "64", "spec.params.x_max": "2.4"}.items()
    for name, stage in run.summary["stages"].items():
        for key, value in stage["metrics"].items():
            assert value is None or logged.data.metrics[f"{name}/{key}"] == value
    assert {"summary.json", "report.html", "episodes.csv", "model"} <= {a.path for a in client.list_artifacts(run_id)}
    assert Path(client.download_artifacts(run_id, "summary.json")).read_text() == Path("out/summary.json").read_text()
    assert len(mlflow.pyfunc.load_model(f"runs:/{run_id}/model").predict(np.zeros((3, 4), np.float32))) == 3

    experiment = client.get_experiment(logged.info.experiment_id)
    assert experiment.tags["mlflow.experimentKind"] == "custom_model_development"
    assert experiment.artifact_location.startswith("file:///")
    assert f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning" in run.out

    returns = run.summary["stages"]["monitor"]["metrics"]["return_mean"]
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    again = saferl("agent=file", f"agent.path=runs:/{run_id}/model", *tracked)
    assert again.summary["stages"]["monitor"]["metrics"]["return_mean"] == returns


def test_awkward_keys_and_values_lose_nothing(saferl, stage, store, monkeypatch):
    client, tracked = store
    other = client.create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", other)
    metrics = {"obs[0]": 1, "obs(0)": 2, "a/../b": 3, "endless": math.inf, "fine": np.int64(4)}
    curves = {"x<1": Curve(np.arange(5000), np.arange(5000.0))}
    stage(lambda: Result("ran", Verdict.PROVED, metrics=metrics, curves=curves))
    run = saferl("verifier=smt", "spec.formula=G(x < 1)" + " " * 7000 + "& G(x < 2)", *tracked)
    assert run.summary["mlflow_error"] is None
    assert run.summary["mlflow_run_id"] != other
    data = client.get_run(run.summary["mlflow_run_id"]).data
    logged = {key: value for key, value in data.metrics.items() if key.startswith("verifier/") and "seconds" not in key}
    assert sorted(logged.values()) == [1, 2, 3, 4, 4999]
    assert (data.tags["verifier/endless"], data.tags["verifier/verdict"]) == ("inf", "proved")


def test_a_deleted_experiment_does_not_block_its_name(saferl, stage, store):
    client, tracked = store
    stage(None)
    client.delete_experiment(client.create_experiment("gone"))
    run = client.get_run(saferl("tracking.experiment=gone", *tracked).summary["mlflow_run_id"])
    assert client.get_experiment(run.info.experiment_id).name == "gone-2"


@pytest.mark.parametrize(("failures", "complete"), [(["database is locked"], True), (["connection lost"], False)])
def test_a_busy_store_is_retried_and_a_lost_one_costs_no_result(saferl, stage, store, monkeypatch, failures, complete):
    client, tracked = store
    log_batch = type(client).log_batch

    def flaky(*arguments, **keywords):
        if failures:
            raise OSError(failures.pop())
        return log_batch(*arguments, **keywords)

    monkeypatch.setattr(type(client), "log_batch", flaky)
    stage(lambda: Result("ran", Verdict.PROVED))
    run = saferl("verifier=smt", *tracked)
    assert (run.exit_status, run.summary["stages"]["verifier"]["verdict"]) == (0, "proved")
    assert ("connection lost" not in run.err) == (run.summary["mlflow_error"] is None) == complete
    assert bool(client.get_run(run.summary["mlflow_run_id"]).data.params) == complete


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_an_unreachable_server_is_reported_before_any_work(saferl, monkeypatch, listens):
    monkeypatch.setattr("saferl.runner.output.mlflow_store._PROBE_SECONDS", 0.2)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        run = saferl("tracking.enabled=true", f"tracking.uri=http://me:secret@127.0.0.1:{server.getsockname()[1]}")
    assert (run.exit_status, run.summary["stages"]) == (2, {})
    assert "does not answer" in run.err
    assert "secret" not in run.err + str(run.summary)


def test_the_file_store_is_refused(saferl):
    assert "sqlite:///" in saferl("tracking.enabled=true", "tracking.uri=./mlruns").err


OPEN_STORE = """
import os
del os.environ["MLFLOW_DISABLE_TELEMETRY"]
from saferl.runner.settings import TrackingSettings
from saferl.runner.output.mlflow_store import mlflow_environment, open_store, tracking_uri
uri = tracking_uri(TrackingSettings())
with mlflow_environment(uri):
    print(os.environ["MLFLOW_DISABLE_TELEMETRY"], open_store(uri, "saferl")[1])
"""


def test_two_processes_create_the_default_store_at_once_without_telemetry(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    command = [sys.executable, "-c", OPEN_STORE]
    jobs = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [job.communicate()[0] for job in jobs] == ["true 1\n"] * 2
    assert (tmp_path / "mlflow.db").is_file()
