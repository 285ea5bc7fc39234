import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from saferl.runner import cli
from saferl.runner.options import OPTIONS, Option
from saferl.runner.output.mlflow_store import mlflow_environment, open_store
from saferl.verify.settings import SmtSettings

SMALL = ["agent=heuristic", "env.max_steps=30", "monitor.episodes=4", "workers=1", "tracking.enabled=false"]


@dataclass
class Finished:
    exit_status: int
    out: str
    err: str
    folder: Path

    @property
    def summary(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads((self.folder / "summary.json").read_text(), parse_constant=refuse)


@pytest.fixture
def saferl(tmp_path, monkeypatch, capsys):
    """Runs the real command in this process, in an empty folder, shrunk and without MLflow unless told otherwise."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)

    def run(*arguments):
        given = {argument.partition("=")[0] for argument in arguments}
        small = [one for one in SMALL if one.partition("=")[0] not in given]
        status = cli.main(["hydra.run.dir=out", "hydra.sweep.dir=sweep", *small, *arguments])
        return Finished(status, *capsys.readouterr(), tmp_path / "out")

    return run


@pytest.fixture
def stage(monkeypatch):
    """Makes `verifier=smt` run the given function, and `monitor` return the given result or not run at all."""

    def install(run, monitor=None):
        monkeypatch.setitem(OPTIONS["verifier"], "smt", Option(SmtSettings, run=lambda context, settings: run()))
        settings = OPTIONS["monitor"]["monitor"].settings
        monkeypatch.setitem(OPTIONS["monitor"], "monitor", Option(settings, run=monitor and (lambda *_: monitor)))

    return install


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """One MLflow store for all tests, since creating one takes seconds: (client, the settings that select it)."""
    uri = f"sqlite:///{tmp_path_factory.mktemp('the store') / 'mlflow.db'}"
    with mlflow_environment(uri):
        client, _ = open_store(uri, "saferl")
    return client, ["tracking.enabled=true", f"tracking.uri={uri}"]
