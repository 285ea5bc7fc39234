"""Where MLflow keeps runs, and how to open that place safely."""

import os
import re
import shlex
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from hydra.core.utils import env_override

from saferl.core.errors import SafeRLError, require
from saferl.runner.settings import TrackingSettings

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DEFAULT_FILE = "mlflow.db"
_SQLITE = "sqlite:///"
_SERVER = ("http://", "https://")
_PROBE_SECONDS = 3
_ADVICE = "Check tracking.uri or MLFLOW_TRACKING_URI, or run without MLflow with tracking.enabled=false."
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # With MLflow's own values, a server that has died costs four minutes a call.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def tracking_uri(settings: TrackingSettings) -> str:
    uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or _SQLITE + _DEFAULT_FILE
    return f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).resolve()}" if uri.startswith(_SQLITE) else uri


def mlflow_environment(uri: str) -> AbstractContextManager[None]:
    """Enter this before MLflow is imported. The URI is set so that `runs:/` agents are looked up in the same store."""
    unset = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    return env_override(unset | {"MLFLOW_TRACKING_URI": uri})


def check_reachable(uri: str) -> None:
    require(
        uri.startswith("databricks") or ("://" in uri and not uri.startswith("file:")),
        f"MLflow no longer keeps runs in a plain folder, such as {uri}. Use {_SQLITE}PATH/mlflow.db or a server's "
        f"address. {_ADVICE}",
    )
    # SQLAlchemy would cut or decode the path, and so open another file. MLflow does not undo an escape.
    require(
        not (uri.startswith(_SQLITE) and re.search(r"\?|%[0-9A-Fa-f]{2}", uri)),
        f"MLflow cannot keep its store at {uri.removeprefix(_SQLITE)}, because of the ? or % in that path. "
        f"Rename the folder, or set tracking.uri={_SQLITE}PATH/mlflow.db to a place elsewhere.",
    )
    if uri.startswith(_SERVER):
        import requests

        try:
            requests.get(f"{uri.rstrip('/')}/health", timeout=_PROBE_SECONDS, allow_redirects=False)
        except requests.exceptions.SSLError:
            # The server is there. MLflow has its own settings for certificates.
            return
        except requests.RequestException as error:
            raise SafeRLError(f"The MLflow server at {without_password(uri)} does not answer. {_ADVICE}") from error


def open_store(uri: str, experiment: str) -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment."""
    from filelock import FileLock
    from mlflow import MlflowClient

    try:
        if not uri.startswith(_SQLITE):
            client = MlflowClient(uri)
            return client, _experiment_id(client, experiment, None)
        database = Path(uri.removeprefix(_SQLITE))
        # Two processes that create the tables at once corrupt them.
        with FileLock(f"{database}.lock"):
            if not database.exists():
                _create_database(database)
            client = MlflowClient(uri)
            return client, _experiment_id(client, experiment, database.parent / "mlruns")
    except Exception as error:
        raise SafeRLError(without_password(f"Cannot use the MLflow store {uri}: {error}\n{_ADVICE}")) from error


def ui_hint(uri: str, experiment_id: str) -> str:
    # Without workflowType the UI opens in its GenAI view, which shows no runs.
    page = f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
    if uri.startswith(_SERVER):
        return f"open {without_password(uri).rstrip('/')}{page}"
    is_default = uri == f"{_SQLITE}{Path(_DEFAULT_FILE).resolve()}"
    flag = "" if is_default else f" --backend-store-uri {shlex.quote(without_password(uri))}"
    return f"run `mlflow ui{flag}` here, then open http://127.0.0.1:5000{page}"


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _create_database(database: Path) -> None:
    """Built aside and then moved, since a creation that is cut short leaves tables that MLflow cannot repair."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with TemporaryDirectory(prefix=f"{database.name}.", dir=database.parent) as folder:
        draft = Path(folder) / database.name
        SqlAlchemyStore(f"{_SQLITE}{draft}", str(database.parent / "mlruns")).engine.dispose()  # type: ignore[no-untyped-call]
        draft.replace(database)


def _experiment_id(client: "MlflowClient", name: str, artifacts: Path | None, number: int = 1) -> str:
    from mlflow.exceptions import MlflowException

    numbered = name if number == 1 else f"{name}-{number}"
    if (found := client.get_experiment_by_name(numbered)) is None:
        location = (artifacts / re.sub(r"\W", "_", numbered)).as_uri() if artifacts else None
        try:
            return client.create_experiment(numbered, location, {"mlflow.experimentKind": "custom_model_development"})
        except MlflowException:
            # Another job may have created it meanwhile.
            if (found := client.get_experiment_by_name(numbered)) is None:
                raise
    if found.lifecycle_stage == "active":
        return str(found.experiment_id)
    # A deleted experiment keeps its name, and restoring it would bring back the runs that the user deleted.
    return _experiment_id(client, name, artifacts, number + 1)
