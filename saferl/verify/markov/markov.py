"""`verifier=markov`: a Markov chain over the bins of the risk map, and the chance that it reaches a hazardous one."""

import json
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.binomial import clopper_pearson
from saferl.core.intervals import shown
from saferl.core.result import Result, Verdict
from saferl.core.traces import Traces
from saferl.risk.fitting import bin_rates
from saferl.risk.labels import cut_off
from saferl.risk.report import bins_table
from saferl.risk.risk import Risk
from saferl.verify.fitted.boxes import count_on_fit
from saferl.verify.markov import plots
from saferl.verify.markov.settings import MarkovSettings

FORMAT = 1
_ASSUMPTIONS = (
    "The chain takes the next bin to depend on the present bin alone, which is seldom so. The observed frequencies "
    "show how far off it is. Their 95% intervals are Clopper-Pearson's, over episodes.",
    "The hazard bins, the chain and the frequencies all come from the same episodes.",
    "A bin that no episode left keeps the chain in it. An episode that ends by itself leaves the bins for good.",
)


@dataclass(frozen=True, eq=False)
class Chain:
    """Over the bins and one more state, the last, for episodes that have ended."""

    counts: Ints
    start: Floats

    @classmethod
    def of(cls, traces: Traces, bins: Ints, count: int) -> "Chain":
        counts, following = np.zeros((count + 1, count + 1), np.int64), np.roll(bins, -1)
        last, seen = traces.offsets[1:] - 1, np.ones(len(bins), bool)
        following[last], seen[last] = count, ~cut_off(traces)
        np.add.at(counts, (bins[seen], following[seen]), 1)
        return cls(counts, np.bincount(bins[traces.offsets[:-1]], minlength=count + 1) / len(traces))

    @property
    def matrix(self) -> Floats:
        totals = self.counts.sum(axis=1, keepdims=True)
        return np.where(totals > 0, self.counts / np.maximum(totals, 1), np.eye(len(totals)))

    def reach(self, hazard: Bools, horizon: int) -> float:
        """P(F<=horizon hazard), the start included."""
        target = np.append(hazard, False)
        absorbing = np.where(target[:, None], np.eye(len(target)), self.matrix)
        return min(float(self.start @ np.linalg.matrix_power(absorbing, horizon) @ target), 1.0)


def verify_markov(risk: Risk, settings: MarkovSettings | None = None) -> Result:
    """The verdict is about the chain. It proves nothing about the system."""
    settings, model, traces = settings or MarkovSettings(), risk.bins(), risk.labels.traces
    bins, name = model.bin_of(traces.signals), model.features.texts[0]
    chain = Chain.of(traces, bins, len(model.risks))
    hazard = np.where(np.isnan(model.risks), settings.unvisited_hazard, model.risks >= settings.threshold)
    horizons = sorted({*settings.horizons, settings.horizon})
    reach = observed_reach(traces, hazard[bins], horizons, risk.labels.kappa)
    reach.insert(1, "probability", [chain.reach(hazard, horizon) for horizon in horizons])
    nodes = bins_table(model, bin_rates(risk.labels, model))
    nodes = nodes.assign(visits=np.bincount(bins, minlength=len(hazard)), start=chain.start[:-1], hazard=hazard)
    edges = _edges(chain)
    verdict, summary = _judge(risk, settings, hazard, reach.set_index("horizon").loc[[settings.horizon]])
    counts = {"bins": len(nodes), "visited_bins": int(np.sum(nodes["visits"] > 0)), "hazard_bins": int(hazard.sum())}
    record = {"format": FORMAT, "feature": name, "risk_of": risk.labels.meaning, "threshold": settings.threshold}
    record |= counts | {"verdict": verdict, "reachability": json.loads(reach.to_json(orient="records"))}
    by_horizon = {
        f"{column}_within_{row['horizon']}": row[column]
        for row in reach.to_dict("records")
        for column in ("probability", "observed")
    }
    return Result(
        summary,
        verdict,
        replace(risk.scope, horizon=f"{settings.horizon} steps", dynamics=f"chain fitted to {risk.scope.dynamics}"),
        metrics={**count_on_fit([verdict]), **counts, **by_horizon},
        tables={"reachability": reach, "nodes": nodes, "edges": edges},
        figures={
            "graph": partial(plots.graph, nodes, edges, name),
            "reachability": partial(plots.reachability, reach),
        },
        files={"markov.json": lambda path: path.write_text(json.dumps(record, indent=2), encoding="utf-8")},
        assumptions=[*_ASSUMPTIONS, *risk.notes],
    )


def observed_reach(traces: Traces, in_hazard: Bools, horizons: list[int], kappa: float) -> pd.DataFrame:
    """A trace that is cut off before the horizon and before any hazard may go either way: the interval covers both."""
    first = np.minimum.reduceat(np.where(in_hazard, traces.positions, np.inf), traces.offsets[:-1])
    limits = np.array(horizons)[:, None]
    hits = np.sum(first <= limits, axis=1)
    open_ended = np.sum(np.isinf(first) & cut_off(traces) & (traces.steps < limits), axis=1)
    (lower, _), (_, upper) = clopper_pearson([hits, hits + open_ended], len(traces), kappa)
    return pd.DataFrame(
        {"horizon": horizons, "observed": hits / len(traces), "lower": lower, "upper": upper, "cut_off": open_ended}
    )


def _edges(chain: Chain) -> pd.DataFrame:
    sources, targets = np.nonzero(chain.counts)
    names = np.array([*map(str, range(len(chain.start) - 1)), "ended"])
    found = {"count": chain.counts[sources, targets], "probability": chain.matrix[sources, targets]}
    return pd.DataFrame({"source": sources, "target": names[targets]} | found)


def _judge(risk: Risk, settings: MarkovSettings, hazard: Bools, row: pd.DataFrame) -> tuple[Verdict, str]:
    probability, observed, lower, upper = row[["probability", "observed", "lower", "upper"]].to_numpy()[0]
    if not hazard.any():
        advice = (
            "Lower verifier.threshold, or choose a risk.feature that tells unsafe states from safe ones."
            if risk.labels.unsafe.any()
            else "No episode was unsafe: raise risk.episodes, or add a disturbance."
        )
        return Verdict.UNKNOWN, f"No bin has a risk of {settings.threshold:g}, so there is nothing to reach. {advice}"
    share, interval = shown(observed, lower, upper)
    summary = (
        f"{hazard.sum()} of {len(hazard)} bins are hazards. The chain reaches one within {settings.horizon} steps with "
        f"probability {probability:.3g}, against verifier.max_probability={settings.max_probability:g}. "
        f"Of the episodes, {share} did (95% interval {interval})."
    )
    if not lower <= probability <= upper:
        summary += " The chain lies outside that interval, so it fits badly."
    if probability > settings.max_probability:
        return Verdict.FAILS_ON_FIT, summary
    if lower > settings.max_probability:
        return Verdict.UNKNOWN, f"{summary} The episodes refute its answer: change risk.feature or risk.bins."
    return Verdict.HOLDS_ON_FIT, summary
