"""The tutorials, run as they are printed."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_own_environment_and_agent(saferl, monkeypatch):
    from saferl.runner.cli import main

    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {Path(block.split()[1]): block for block in blocks("tutorial.md", "python")}
    for file, text in files.items():
        file.write_text(text)
    stages = []
    try:
        for command in "".join(blocks("tutorial.md", "sh")).replace("\\\n", "").splitlines():
            assert main([*shlex.split(command)[1:], "hydra.run.dir=out", "tracking.enabled=false", "workers=1"]) == 0
            stages.append(json.loads(Path("out/summary.json").read_text())["stages"])
    finally:
        gym.registry.pop("Room-v0", None)
        for file in files:
            sys.modules.pop(file.stem, None)
    thrifty, careful, proof, shielded = stages
    assert thrifty["monitor"]["verdict"] == "violated"
    assert careful["smc"]["verdict"] == "accepted"
    assert (proof["verifier"]["verdict"], proof["verifier"]["scope"]["horizon"][:8]) == ("proved", "all time")
    assert shielded["monitor"]["metrics"]["satisfaction_rate"] == 1
    assert shielded["monitor"]["metrics"]["intervention_rate"] > 0


def test_the_library_needs_neither_hydra_nor_mlflow(tmp_path):
    barred = "import sys\nsys.modules.update(hydra=None, omegaconf=None, mlflow=None)\n"
    script = barred + "".join(blocks("library.md", "python"))
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert (lines[0], lines[-1]) == ("1.0 accepted proved", "violated False")
    assert [file.name for file in tmp_path.iterdir()] == ["trajectories.png"]
