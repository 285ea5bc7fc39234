"""What the command line itself costs. Wall times, the median of three runs; the sweep's agent is cached."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import run_module, run_saferl
from benchmarks.table import Row, show

#: The arguments, and the exit status that they must give.
ANSWERS = {
    "`--help`": ("--help", 0),
    "a mistyped option": ("verifier=smtt", 2),
    "a mistyped key": ("verifier=smt verifier.horizn=5", 2),
    "a mistyped signal in the formula": ("spec.formula=G(thetaa<1)", 2),
}
SWEEP = "-m verifier=smt spec.params.theta_max=0.06,0.1,0.2 verifier.horizon=5,10 verifier.radius=0.001,0.005,0.01"


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_saferl([], folder)
        for job, (command, status) in ANSWERS.items():
            seconds = statistics.median(run_module("saferl", command.split(), folder, status).seconds for _ in range(3))
            yield Row(job, f"{'refused' if status else 'answered'} in {seconds:.2f} s")
        overheads = []
        for attempt in range(3):
            finished = run_module("saferl", [*SWEEP.split(), f"hydra.sweep.dir={attempt}"], folder)
            jobs = [json.loads(path.read_bytes()) for path in folder.glob(f"{attempt}/*/summary.json")]
            work = sum(stage["seconds"] for job in jobs for stage in job["stages"].values())
            overheads.append((finished.seconds - work) / len(jobs))
        yield Row(f"a sweep of {len(jobs)} jobs", f"{statistics.median(overheads):.2f} s a job beyond its stages")


if __name__ == "__main__":
    show(rows())
