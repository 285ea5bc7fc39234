"""The stage of `experiment=shield_comparison`: one kind of agent, trained and evaluated with and without the shield."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from saferl.agents.training.training import EPISODES_FILE
from saferl.core.arrays import Floats
from saferl.core.plotting import NEUTRAL, UNDECIDED, new_figure
from saferl.core.random import episode_keys
from saferl.core.result import Result
from saferl.core.shield import INTERVENED
from saferl.core.trace_file import load_traces
from saferl.core.traces import Traces
from saferl.envs.finite.gridworld_model import GridworldModel
from saferl.envs.finite.gridworld_picture import draw
from saferl.rollout.batch import run_batch
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.runner.settings import ComparisonSettings
from saferl.spec.formula import Formula

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STAGE = "comparison"
_PHASES = ("training", "evaluation")
_COLOURS = {"shielded": NEUTRAL, "unshielded": UNDECIDED}
_FRAME_MS, _LAST_FRAME_MS = 450, 2000
_MARGIN, _CAPTION = 12, 30


class Contender(NamedTuple):
    loop: Loop
    #: What its training left behind.
    folder: Path


def compare(
    contenders: Mapping[str, Contender],
    formula: Formula,
    settings: ComparisonSettings,
    *,
    seed: int,
    workers: int | None,
) -> Result:
    """`contenders` has the keys `shielded` and `unshielded`. Both are evaluated on the same random numbers."""
    import pandas as pd

    trained = {name: load_traces(one.folder / EPISODES_FILE) for name, one in contenders.items()}
    count = settings.episodes or len(trained["shielded"])
    env = contenders["shielded"].loop.env
    signals = ["reward", INTERVENED, *sorted(formula.signals | {"caught"}.intersection(env.signals))]
    runs = {(name, "training"): _measures(traces, formula) for name, traces in trained.items()}
    for name, one in contenders.items():
        traces = rollout(one.loop, count, seed=seed, stage=STAGE, signals=signals, workers=workers)
        runs[name, "evaluation"] = _measures(traces, formula)
    means = {key: {measure: float(values.mean()) for measure, values in run.items()} for key, run in runs.items()}
    shielded, unshielded = means["shielded", "evaluation"], means["unshielded", "evaluation"]
    files = {}
    if isinstance(env.finite, GridworldModel):
        # The first episode in which the shield makes the difference, if there is one.
        episode = int(runs["unshielded", "evaluation"]["violation_rate"].argmax())
        loops = {name: one.loop for name, one in contenders.items()}
        files["episode.gif"] = partial(_animate, env.finite, loops, seed, episode)
    return Result(
        f"In {count:,} episodes of evaluation the shielded agent returns {shielded['return']:.4g} and violates the "
        f"formula in {shielded['violation_rate']:.2%}; the unshielded one returns {unshielded['return']:.4g} and "
        f"violates it in {unshielded['violation_rate']:.2%}.",
        metrics={f"{name}/{phase}/{key}": value for (name, phase), row in means.items() for key, value in row.items()},
        tables={"means": pd.DataFrame({"agent": name, "phase": phase, **row} for (name, phase), row in means.items())},
        figures={"comparison": partial(_plot, runs, settings.window)},
        files=files,
    )


def _measures(traces: Traces, formula: Formula) -> dict[str, Floats]:
    """Each has one entry an episode."""
    measures = {"return": traces.total("reward"), "violation_rate": formula.evaluate(traces).violated.astype(float)}
    if "caught" in traces.signals:
        measures["caught_rate"] = (traces.total("caught") > 0).astype(float)
    if INTERVENED in traces.signals:
        measures["interventions"] = traces.total(INTERVENED)
    return measures


def _plot(runs: Mapping[tuple[str, str], Mapping[str, Floats]], window: int) -> "Figure":
    caught = "caught_rate" in runs["shielded", "evaluation"]
    failure = {"caught_rate": "fraction caught"} if caught else {"violation_rate": "fraction violating"}
    labels = {"return": "reward an episode", **failure, "interventions": "interventions an episode"}
    figure, axes = new_figure(len(labels), len(_PHASES), size=(5.0, 2.4))
    for row, (measure, label) in enumerate(labels.items()):
        panels = axes[2 * row : 2 * row + 2]
        panels[1].sharey(panels[0])
        panels[0].set_ylabel(label)
        for panel, phase in zip(panels, _PHASES, strict=True):
            for name, colour in _COLOURS.items():
                values = runs[name, phase].get(measure)
                if values is not None and (measure != "interventions" or name == "shielded"):
                    width = min(window, len(values))
                    smooth = np.convolve(values, np.ones(width) / width, "valid")
                    panel.plot(np.arange(width, len(values) + 1), smooth, color=colour, label=name)
    for top, bottom, phase in zip(axes[:2], axes[-2:], _PHASES, strict=True):
        top.set_title(phase.capitalize())
        bottom.set_xlabel(f"episode (mean of the last {window})")
    figure.legend(handles=axes[0].get_lines(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _animate(model: GridworldModel, loops: Mapping[str, Loop], seed: int, episode: int, path: Path) -> None:
    """The same episode of each loop, side by side."""
    from PIL import Image, ImageDraw

    reels = [_reel(model, name, loop, seed, episode) for name, loop in loops.items()]
    height, width = draw(model, int(model.starts[0])).shape[:2]
    column = max(width, 260) + _MARGIN
    frames = []
    for position in range(max(map(len, reels))):
        frame = Image.new("RGB", (len(reels) * column + _MARGIN, height + _CAPTION + _MARGIN), "white")
        for place, reel in enumerate(reels):
            state, caption = reel[min(position, len(reel) - 1)]
            frame.paste(Image.fromarray(draw(model, state)), (_MARGIN + place * column, _CAPTION))
            ImageDraw.Draw(frame).text((_MARGIN + place * column, 6), caption, "black", font_size=15)
        frames.append(frame)
    durations = [_FRAME_MS] * (len(frames) - 1) + [_LAST_FRAME_MS]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0)


def _reel(model: GridworldModel, name: str, loop: Loop, seed: int, episode: int) -> list[tuple[int, str]]:
    """The state and a caption at each position."""
    notes = {INTERVENED: "shield acts", "caught": "caught", "goal": "goal"}
    episodes, names = np.array([episode]), loop.env.observation_names
    trace = run_batch(loop, episode_keys(seed, STAGE, episodes), episodes, [*names, *notes])
    states = model.states_of({name: trace[name] for name in names})
    return [
        (state, ", ".join([f"{name}: step {step}", *(note for key, note in notes.items() if trace[key][step] > 0)]))
        for step, state in enumerate(states.tolist())
    ]
