"""Copies a run into MLflow. Once the run has begun, a failure here costs no result: the folder was written first."""

import math
import posixpath
import re
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeVar

from saferl.runner.folder import LOG, REPORT, SUMMARY
from saferl.runner.record import RunRecord, Status
from saferl.runner.schema import parameters
from saferl.runner.settings import Experiment
from saferl.runner.store import open_store, ui_hint, without_password

if TYPE_CHECKING:
    from mlflow import MlflowClient

Value = TypeVar("Value")

_MLFLOW_STATUS = {Status.FINISHED: "FINISHED", Status.FAILED: "FAILED", Status.INTERRUPTED: "KILLED"}
_MAX_KEY = 240
_MAX_VALUE = 6000
_MAX_CURVE_POINTS = 500
_ATTEMPTS_WHEN_BUSY = 3


class Tracker:
    """Does nothing unless it is started. It never uses `mlflow.start_run`, which would resume MLFLOW_RUN_ID."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._client: MlflowClient | None = None

    def start(self, uri: str, experiment: Experiment) -> None:
        from mlflow.entities import Param

        record, settings = self._record, experiment.run.tracking
        client, experiment_id = open_store(uri, settings.experiment)
        tags = {"saferl.version": version("saferl"), "saferl.folder": str(record.folder)}
        tags["saferl.command"] = record.command[:_MAX_VALUE]
        run = _patiently(lambda: client.create_run(experiment_id, None, tags, settings.run_name or experiment.title))
        self._client, record.mlflow_run_id, record.mlflow_hint = client, run.info.run_id, ui_hint(uri, experiment_id)
        params = [Param(key, value[:_MAX_VALUE]) for key, value in _valid_keys(parameters(experiment))]
        self._attempt(lambda client, run: client.log_batch(run, params=params))

    def log_stage(self, name: str) -> None:
        if self._client is None:
            return
        from mlflow.entities import Metric, RunTag

        stage, now = self._record.stages[name], int(time.time() * 1000)
        result = stage.result
        tags = {"verdict": result.verdict, "summary": result.summary, "scope": result.scope}
        texts = {f"{name}/{key}": str(text) for key, text in tags.items() if text}
        metrics = []
        for key, value in _valid_keys({"seconds": stage.seconds, **result.metrics}, f"{name}/"):
            # MLflow would store infinity as 1.8e308.
            if math.isinf(value):
                texts[key] = str(value)
            else:
                metrics.append(Metric(key, float(value), now, 0))
        for key, curve in _valid_keys(result.curves, f"{name}/curve/"):
            stride = math.ceil(len(curve.steps) / _MAX_CURVE_POINTS) or 1
            points = zip(curve.steps[::-stride], curve.values[::-stride], strict=True)
            metrics += [Metric(key, float(value), now, int(step)) for step, value in points if math.isfinite(value)]
        run_tags = [RunTag(key, text[:_MAX_VALUE]) for key, text in texts.items()]
        self._attempt(lambda client, run: client.log_batch(run, metrics, tags=run_tags))
        self._upload(stage.files)

    def log_model(self, write: Callable[[Path], object]) -> None:
        if self._client is None:
            return
        with TemporaryDirectory() as folder:
            model = Path(folder) / "model"
            write(model)
            self._attempt(lambda client, run: client.log_artifacts(run, str(model), "model"))

    def finish(self) -> None:
        record = self._record
        self._upload([SUMMARY, REPORT, LOG, ".hydra/config.yaml"])
        if error := record.error:
            self._attempt(lambda client, run: client.set_tag(run, "saferl.error", error[:_MAX_VALUE]))
        status = _MLFLOW_STATUS[record.status]
        self._attempt(lambda client, run: client.set_terminated(run, status), after_failure=True)

    def _upload(self, names: Iterable[str]) -> None:
        def upload(client: "MlflowClient", run: str) -> None:
            for name in names:
                if (path := self._record.folder / name).is_dir():
                    client.log_artifacts(run, str(path), name)
                elif path.is_file():
                    client.log_artifact(run, str(path), posixpath.dirname(name) or None)

        self._attempt(upload)

    def _attempt(self, write: Callable[["MlflowClient", str], object], *, after_failure: bool = False) -> None:
        """Gives up after the first failure, so that a dead server is not waited for again and again."""
        record, client, run = self._record, self._client, self._record.mlflow_run_id
        if client is None or run is None or (record.mlflow_error and not after_failure):
            return
        try:
            _patiently(lambda: write(client, run))
        except Exception as error:
            record.mlflow_error = record.mlflow_error or without_password(f"{type(error).__name__}: {error}")


def _valid_keys(entries: Mapping[str, Value], prefix: str = "") -> Iterable[tuple[str, Value]]:
    """Under distinct keys that MLflow accepts. One bad or repeated key would lose its whole batch."""
    valid: dict[str, Value] = {}
    for name, value in entries.items():
        parts = re.sub(r"[^\w./ -]", "_", prefix + name)[:_MAX_KEY].split("/")
        base = key = "/".join(part.strip(". ") or "_" for part in parts)
        while key in valid:
            key = f"{base}_{len(valid)}" if key == base else f"{key}_"
        valid[key] = value
    return valid.items()


def _patiently(write: Callable[[], Value]) -> Value:
    """SQLite gives up on a busy database after 20 s, and MLflow does not try again."""
    for _ in range(_ATTEMPTS_WHEN_BUSY - 1):
        try:
            return write()
        except Exception as error:
            if "database is locked" not in str(error):
                raise
    return write()
