"""`verifier=vnnlib`: decides the instances of a VNN-COMP benchmark. It needs no environment and no agent."""

import time
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from saferl.bounds.crown import Crown
from saferl.bounds.input_splitting import Ending, InputSplitting
from saferl.core.arrays import Floats
from saferl.core.device import choose_device
from saferl.core.plotting import SAFE, UNSAFE, new_figure
from saferl.core.progress import progress
from saferl.core.result import Result, Scope, Verdict
from saferl.verify.vnnlib.files import Instance, read_instances
from saferl.verify.vnnlib.settings import VnnlibSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WORDS = {Verdict.PROVED: "unsat", Verdict.VIOLATED: "sat", Verdict.UNKNOWN: "unknown"}
_REASONS = {
    Ending.TIMED_OUT: "the time ran out. Raise the time-out on its line, or verifier.timeout",
    Ending.STUCK: "it is within float32 rounding of being satisfiable, or the network overflows",
}
_NO_FLOAT32 = "it holds just outside the input box, but no float32 number lies between the bounds of {}. Widen them"


class Answer(NamedTuple):
    verdict: Verdict
    seconds: float = 0.0
    boxes: int = 0
    reason: str = ""
    #: Inputs, and ONNX Runtime's outputs for them, by the property's names.
    counterexample: dict[str, float] | None = None


def check_vnnlib(settings: VnnlibSettings) -> list[Instance]:
    """Reads every file, and refuses what cannot be decided."""
    return read_instances(Path(settings.instances).expanduser())


def verify_vnnlib(settings: VnnlibSettings, *, seed: int = 0, device: str = "auto") -> Result:
    """`proved` counts the unsat instances and `violated` the sat ones. The verdict is `proved` if all are unsat."""
    deadline = time.monotonic() + settings.timeout
    instances, device = check_vnnlib(settings), choose_device(device)
    crown_of = cache(lambda network: Crown(network.layers, settings.method, device))
    answers: list[Answer] = []
    try:
        with progress("instances decided", len(instances)) as advance:
            for instance in instances:
                ends = min(deadline, time.monotonic() + instance.timeout)
                answers.append(decide(instance, crown_of(instance.network), ends, seed))
                advance(1)
    except KeyboardInterrupt:
        pass
    return _result(settings, instances, answers)


def decide(instance: Instance, crown: Crown, deadline: float, seed: int = 0) -> Answer:
    began, witness = time.monotonic(), _Witness(instance)
    search = InputSplitting(crown, instance.query.relaxed, witness.accept, seed)
    ending = search.run(deadline)
    verdict = Verdict.PROVED if ending is Ending.REFUTED else Verdict.VIOLATED if witness.values else Verdict.UNKNOWN
    reason = (witness.obstacle or _REASONS[ending]) if verdict is Verdict.UNKNOWN else ""
    return Answer(verdict, time.monotonic() - began, search.boxes_bounded, reason, witness.values)


class _Witness:
    """Checks points on the ONNX file itself, against the constraints as they are written."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.values: dict[str, float] | None = None
        self.obstacle = ""

    def accept(self, case: int, point: Floats) -> bool:
        low, high = self._instance.query.inner[:, case]
        point = np.clip(point, low, high)
        outputs = self._instance.network.evaluate(point)
        if not np.isfinite(outputs).all():
            return False
        values = {f"{kind}_{i}": float(x) for kind, row in (("X", point), ("Y", outputs)) for i, x in enumerate(row)}
        exact = {name: Fraction(value) for name, value in values.items()}
        failed = [each for each in self._instance.query.exact[case] if not each.holds(exact)]
        squeezed = {f"X_{index}" for index in np.flatnonzero(low > high)}
        if not failed:
            self.values = values
        elif all(len(each.factors) == 1 and each.factors[0][0] in squeezed for each in failed):
            self.obstacle = _NO_FLOAT32.format(min(squeezed))
            # No proof can follow, and only another case could still give a counterexample.
            return bool(np.greater(*self._instance.query.inner).any(axis=1).all())
        return not failed


def _result(settings: VnnlibSettings, instances: Sequence[Instance], finished: Sequence[Answer]) -> Result:
    import pandas as pd

    skipped = len(instances) - len(finished)
    answers = [*finished, *[Answer(Verdict.UNKNOWN, reason="the run was interrupted")] * skipped]
    rows = [
        (instance.onnx, instance.vnnlib, WORDS[answer.verdict], answer.seconds, answer.boxes, answer.reason)
        for instance, answer in zip(instances, answers, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["onnx", "vnnlib", "verdict", "seconds", "boxes", "reason"])
    witnesses = [
        (index, instance.vnnlib, name, value)
        for index, (instance, answer) in enumerate(zip(instances, answers, strict=True))
        for name, value in (answer.counterexample or {}).items()
    ]
    counts = Counter(answer.verdict for answer in answers)
    summary = f"Of {len(answers)} instances: {', '.join(f'{counts[each]} {word}' for each, word in WORDS.items())}."
    for row in table[table["reason"] != ""].head(1).itertuples():
        summary += f" {row.vnnlib} is unknown: {row.reason}."
    return Result(
        summary=summary,
        verdict=next(each for each in (Verdict.VIOLATED, Verdict.UNKNOWN, Verdict.PROVED) if counts[each]),
        scope=Scope(f"the input sets listed in {settings.instances}", "one evaluation of the network", dynamics="none"),
        metrics={**{str(each): counts[each] for each in WORDS}, "boxes_bounded": int(table["boxes"].sum())},
        tables={
            "verdicts": table[["vnnlib", "verdict"]],
            "instances": table.rename_axis("instance").reset_index(),
            "witnesses": pd.DataFrame(witnesses, columns=["instance", "vnnlib", "variable", "value"]),
        },
        figures={"times": partial(_plot_times, answers)},
        assumptions=[
            "unsat holds for the network in IEEE float32, in any order of summation, on all float32 inputs in each "
            "box, rounded outwards. Lower precision is not covered.",
            "sat was checked in ONNX Runtime, at a float32 input inside the box (witnesses.csv).",
        ],
        interrupted=skipped > 0,
    )


def _plot_times(answers: Sequence[Answer]) -> "Figure":
    figure, (panel,) = new_figure(size=(6.4, 4.2))
    for verdict, colour in ((Verdict.PROVED, SAFE), (Verdict.VIOLATED, UNSAFE)):
        seconds = sorted(answer.seconds for answer in answers if answer.verdict is verdict)
        panel.plot(range(1, len(seconds) + 1), seconds, ".-", color=colour, label=f"{WORDS[verdict]} ({len(seconds)})")
    panel.set(xlabel="instances, quickest first", ylabel="seconds", yscale="log", title="Time to decide each instance")
    panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    panel.legend(frameon=False)
    return figure
