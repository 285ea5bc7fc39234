"""The library's side of `benchmarks.untuned`: one stage of a pickled experiment, with no Hydra, MLflow or files."""

import pickle
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from saferl.runner.context import Context
from saferl.runner.options import OPTIONS


def main(path: str, timed: str) -> None:
    experiment = pickle.loads(Path(path).read_bytes())
    options = {group: OPTIONS[group][one.kind].for_settings(one.settings) for group, one in experiment.choices.items()}
    with ExitStack() as cleanup:
        context = Context(experiment, cleanup)
        for group, option in options.items():
            if option.prepare:
                option.prepare(context, experiment.choices[group].settings)
        for group, option in options.items():
            # No other stage builds on the monitor.
            if option.run and (group != "monitor" or group == timed):
                began = time.perf_counter()
                context.results[group] = option.run(context, experiment.choices[group].settings)
                if group == timed:
                    print(time.perf_counter() - began)
                    return


if __name__ == "__main__":
    main(*sys.argv[1:])
