"""Copies a run into MLflow. Once the run has begun, a failure here costs no result: the folder was written first."""

import math
import posixpath
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeVar

from saferl.core.errors import require
from saferl.runner.output.folder import LOG, MODEL, REPORT, SUMMARY, RunFolder
from saferl.runner.output.mlflow_store import check_reachable, open_store, tracking_uri, ui_hint, without_password
from saferl.runner.output.record import RunRecord, Status
from saferl.runner.output.saved import load_curves
from saferl.runner.settings import TrackingSettings

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

Value = TypeVar("Value")

_MLFLOW_STATUS = {Status.FINISHED: "FINISHED", Status.FAILED: "FAILED", Status.INTERRUPTED: "KILLED"}
_PARENT_TAG = "mlflow.parentRunId"
_MAX_KEY = 240
_MAX_VALUE = 6000
_MAX_CURVE_POINTS = 500
_ATTEMPTS_WHEN_BUSY = 3


class Tracker:
    """Does nothing unless it is started. It never uses `mlflow.start_run`, which would resume MLFLOW_RUN_ID."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._client: MlflowClient | None = None

    def start(self, settings: TrackingSettings, parent: str | None = None) -> None:
        """Goes on with the record's run if the store has it, and otherwise creates one."""
        record, uri = self._record, tracking_uri(settings)
        client, experiment_id = open_store(uri, settings.experiment)
        if (run := _active_run(client, record.mlflow_run_id)) is None:
            tags = {"saferl.version": version("saferl"), "saferl.folder": str(record.folder)}
            tags["saferl.command"] = record.command[:_MAX_VALUE]
            name = (str(record.place or "") if parent else settings.run_name) or record.title
            tags |= {_PARENT_TAG: parent} if parent else {}
            run = _patiently(lambda: client.create_run(experiment_id, None, tags, name[:_MAX_KEY] or None))
        self._client, record.mlflow_run_id = client, run.info.run_id
        record.mlflow_hint = ui_hint(uri, run.info.experiment_id)
        self.log_settings()

    def join(self, settings: TrackingSettings, parent: str, earlier_run: str | None) -> None:
        """Starts a child run. The store worked when the sweep began, so its loss must not cost this job."""
        try:
            check_reachable(tracking_uri(settings))
            self.start(settings, parent)
        except Exception as error:
            self._record.mlflow_error = without_password(str(error))
        if self._client and (earlier := _active_run(self._client, earlier_run)) and earlier.info.status == "RUNNING":
            self._attempt(lambda client, _: client.set_terminated(earlier.info.run_id, "KILLED"))

    def log_settings(self) -> None:
        """MLflow refuses to change a param, so those that the run has stay as they are."""

        def log(client: "MlflowClient", run: str) -> None:
            from mlflow.entities import Param

            known = client.get_run(run).data.params
            new = [(key, value) for key, value in _valid_keys(self._record.settings) if key not in known]
            client.log_batch(run, params=[Param(key, value[:_MAX_VALUE]) for key, value in new])

        self._attempt(log)

    def log_stage(self, name: str, *, files: bool = True) -> None:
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
        self._upload(stage.files if files else [])

    def log_model(self, write: Callable[[Path], object]) -> None:
        """A model that cannot be uploaded stays in the run's folder."""
        if self._client is None and self._record.mlflow_error is None:
            return
        with TemporaryDirectory() as folder:
            write(model := Path(folder) / MODEL)
            if model.is_dir():
                self._attempt(lambda client, run: client.log_artifacts(run, str(model), MODEL))
                if self._record.mlflow_error:
                    shutil.copytree(model, self._record.folder / MODEL, dirs_exist_ok=True)

    def finish(self) -> None:
        record = self._record
        self._upload([SUMMARY, REPORT, LOG, ".hydra/config.yaml"])
        if error := record.error:
            self._attempt(lambda client, run: client.set_tag(run, "saferl.error", error[:_MAX_VALUE]))
        status = _MLFLOW_STATUS.get(record.status, "KILLED")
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


def upload(record: RunRecord, settings: TrackingSettings, parent: str | None = None) -> None:
    """Logs a run that was read back from its folder."""
    record.mlflow_error = None
    tracker, folder = Tracker(record), RunFolder(record)
    tracker.start(settings, parent)
    folder.write_summary()
    for name, stage in record.stages.items():
        stage.result = replace(stage.result, curves=load_curves(record.folder, stage))
        tracker.log_stage(name, files=not (record.family and record.family.is_case))
    if (model := record.folder / MODEL).is_dir():
        tracker.log_model(partial(shutil.copytree, model))
    tracker.finish()
    folder.write_summary()
    require(record.mlflow_error is None, f"Cannot upload {record.folder}: {record.mlflow_error}")


def _active_run(client: "MlflowClient", run_id: str | None) -> "Run | None":
    from mlflow import MlflowException

    with suppress(MlflowException):
        if run_id and (run := client.get_run(run_id)).info.lifecycle_stage == "active":
            return run
    return None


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
