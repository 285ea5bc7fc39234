"""Robustness of the same formulas on the same random traces of 501 positions.

CPU times on one core, the best of three runs, without parsing and start-up on either side. The values must be equal.
"""

import json
import subprocess
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks.peers import peer_python
from benchmarks.table import Row, show
from saferl.core.traces import Traces
from saferl.spec.parser import parse

# Written in the syntax that both tools read.
FORMULAS = (
    "always(abs(x) <= 2.4)",
    "always((abs(x) <= 2.4) and (abs(y) <= 2))",
    "always((x > 1) implies (eventually[0:50](y < 0)))",
    "always[0:300](eventually[10:100](always[0:5](x + y > 0)))",
    "always[0:400]((x < 2) until[0:50] (y > 1))",
)
EPISODES = 200
POSITIONS = 501
# RTAMT takes its time per episode, and needs minutes for all of them under `until`.
_PEER_EPISODES = 20
_REPEATS = 3

_RTAMT = """
import json, sys, time, timeit
import rtamt

formulas, episodes, repeats = json.load(sys.stdin)
datasets = [{"time": list(range(len(episode["x"]))), **episode} for episode in episodes]
results = []
for formula in formulas:
    spec = rtamt.StlDiscreteTimeOfflineSpecification()
    for name in episodes[0]:
        spec.declare_var(name, "float")
    spec.spec = formula
    spec.parse()
    values = []
    def run():
        values[:] = [spec.evaluate(dataset)[0][1] for dataset in datasets]
    results.append((min(timeit.repeat(run, timer=time.process_time, number=1, repeat=repeats)), values))
json.dump(results, sys.stdout)
"""

Episode = dict[str, list[float]]


def random_episodes(lengths: Sequence[int]) -> list[Episode]:
    rng = np.random.default_rng(0)
    return [{name: rng.normal(size=length).tolist() for name in "xy"} for length in lengths]


def rtamt(formulas: Sequence[str], episodes: Sequence[Episode], repeats: int = 1) -> list[tuple[float, list[float]]]:
    """For each formula, the seconds taken and the robustness of each episode."""
    command = [str(peer_python("rtamt", "rtamt==0.4.10")), "-c", _RTAMT]
    request = json.dumps([formulas, episodes, repeats])
    answer = subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True)
    return [(seconds, values) for seconds, values in json.loads(answer.stdout)]


def _seconds(work: Callable[[], object]) -> float:
    work()
    return min(timeit.repeat(work, timer=time.process_time, number=5, repeat=_REPEATS)) / 5


def rows() -> Iterator[Row]:
    episodes = random_episodes([POSITIONS] * EPISODES)
    traces = Traces.from_episodes(episodes)
    for text, (seconds, values) in zip(FORMULAS, rtamt(FORMULAS, episodes[:_PEER_EPISODES], _REPEATS), strict=True):
        robustness = partial(parse(text).robustness, traces)
        if not np.array_equal(robustness()[:_PEER_EPISODES], values):
            raise SystemExit(f"The monitors disagree on {text}.")
        ours, theirs = EPISODES * POSITIONS / _seconds(robustness), _PEER_EPISODES * POSITIONS / seconds
        yield Row(f"`{text}`", f"{ours / 1e6:.0f}M samples/s", f"RTAMT {theirs / 1e3:,.0f}k", ours / theirs)


if __name__ == "__main__":
    show(rows())
