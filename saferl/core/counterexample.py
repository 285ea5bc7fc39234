"""An episode that violates a formula, with all that is needed to run it again."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from saferl.core.arrays import Floats, Keys
from saferl.core.stored import reading_json
from saferl.core.traces import Traces

FORMAT = 1
# A reader that knew nothing of scripts would replay another episode.
_SCRIPTED_FORMAT = 2


@dataclass(frozen=True, eq=False)
class Counterexample:
    formula: str
    #: The position at which the violation became certain.
    violation_step: int
    #: The episode's random key. It fixes the environment's seed and every disturbance.
    key: int
    #: The state that the environment was put into, or None if it began where its own reset left it.
    #: In a finite environment: the random numbers of its reset and its steps, in place of those of the key.
    start: Floats | None
    #: The one trace, as recorded in the real environment. It holds the actions that were applied.
    trace: Traces
    #: What an adversary chose in place of the key's draws: standard normal numbers, and a seed for each position.
    script: tuple[Floats, Keys] | None = None

    def save(self, path: Path) -> None:
        signals = self.trace.signals
        record = {
            "format": FORMAT,
            "formula": self.formula,
            "violation_step": self.violation_step,
            # As text, since many JSON readers round integers above 2**53.
            "key": str(self.key),
            "start": None if self.start is None else self.start.tolist(),
            "finished": bool(self.trace.finished[0]),
            "step_signals": sorted(self.trace.step_signals & signals.keys()),
            "signals": {
                name: [None if np.isnan(v) else v for v in values.tolist()] for name, values in signals.items()
            },
        }
        if self.script:
            normals, seeds = self.script
            record |= {"format": _SCRIPTED_FORMAT, "normals": normals.tolist(), "seeds": list(map(str, seeds))}
        path.write_text(json.dumps(record), encoding="utf-8")

    @classmethod
    def load(cls, path: Path | str) -> "Counterexample":
        with reading_json(path, "a counterexample", FORMAT, _SCRIPTED_FORMAT) as record:
            trace = Traces.from_episodes(
                [record["signals"]], step_signals=record["step_signals"], finished=record["finished"]
            )
            start = None if record["start"] is None else np.array(record["start"], np.float64)
            script = None
            if record["format"] == _SCRIPTED_FORMAT:
                script = np.fromiter(record["normals"], np.float64), np.fromiter(map(int, record["seeds"]), np.uint64)
            return cls(record["formula"], record["violation_step"], int(record["key"]), start, trace, script)
