"""The `saferl` command."""

import atexit
import gc
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from saferl.core.errors import SafeRLError, require
from saferl.runner.options import CONF, shipped_options
from saferl.runner.output.record import ExitStatus

_HELP = """\
saferl tells you whether a reinforcement-learning agent meets a requirement.

usage: saferl [-m] [GROUP=OPTION ...] [KEY=VALUE ...]

Groups and their options:
{groups}

Common keys:
  seed, workers, device=auto|cpu|cuda, fail_on=none|violated|unknown, monitor.episodes,
  spec.formula, spec.params.NAME, spec.extra.NAME, env.id, agent.path, agent.steps,
  verifier.horizon, verifier.radius, verifier.center, verifier.timeout, hydra.run.dir,
  hydra/launcher=joblib|ray|submitit_slurm (for -m), cluster=HOST:PORT (Ray, for smc and stress)
  The file of each option names its keys: {conf}

Flags:
  -m, --multirun       run every combination of comma-separated values
  --cfg job            print the settings of the chosen options, and stop
  --config-dir FOLDER  also read options from your own folder
  --report FOLDER      make a sweep's tables, figures and report again, without running it
  --upload FOLDER      send a run or a sweep to MLflow afterwards
  --hydra-help         list Hydra's other flags

Examples:
  saferl env=cartpole verifier=smt
  saferl env=gym env.id=Acrobot-v1 agent=file agent.path=ppo.zip 'spec.formula="G(abs(obs[4]) < 10)"'
  saferl -m env=cartpole verifier=sampling spec.params.theta_max=0.1,0.2"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        # MLflow, numba and torch create very many lasting objects. Scanning them while they are imported, and again
        # at exit, would take a third of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if {"-h", "--help"}.intersection(arguments):
        groups = "\n".join(f"  {group:<12} {' '.join(names)}" for group, names in shipped_options().items())
        print(_HELP.format(groups=groups, conf=CONF))
        return ExitStatus.COMPLETED
    try:
        return _dispatch(arguments)
    except SafeRLError as error:
        print(f"error: {error}", file=sys.stderr)
        return ExitStatus.REFUSED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return ExitStatus.INTERRUPTED


def _dispatch(arguments: Sequence[str]) -> ExitStatus:
    from hydra._internal.utils import get_args_parser
    from hydra.types import RunMode

    from saferl.runner.config.composition import PRIMARY, open_hydra, read_overrides
    from saferl.runner.config.validation import to_tracking
    from saferl.runner.job import run_job
    from saferl.runner.sweep.sweep import report_again, run_case, run_sweep, upload_folder

    parser = get_args_parser()
    parser.usage = "saferl [-m] [GROUP=OPTION ...] [KEY=VALUE ...]"
    parser.add_argument("--report", type=Path, metavar="FOLDER")
    parser.add_argument("--upload", type=Path, metavar="FOLDER")
    flags = parser.parse_intermixed_args(arguments)
    require(flags.experimental_rerun is None, "--experimental-rerun is not supported. Run the command again.")
    name = flags.config_name or PRIMARY
    with open_hydra([Path(folder) for folder in (flags.config_dir, flags.config_path) if folder]) as hydra:
        overrides = read_overrides(hydra, flags.overrides, sweep=flags.multirun)
        files = _file_flags(flags.config_dir, flags.config_path, flags.config_name)
        if flags.hydra_help:
            hydra.hydra_help(name, parser, flags)
        elif flags.cfg:
            hydra.show_cfg(name, overrides, flags.cfg, flags.package, flags.resolve)
        elif flags.info:
            hydra.show_info(flags.info, name, overrides)
        elif flags.shell_completion:
            hydra.shell_completion(name, flags.overrides)
        elif flags.report:
            return report_again(flags.report)
        else:
            is_sweep = flags.multirun or hydra.get_mode(name, overrides) == RunMode.MULTIRUN
            config = hydra.compose_config(name, overrides, RunMode.MULTIRUN if is_sweep else RunMode.RUN)
            if flags.upload:
                return upload_folder(flags.upload, to_tracking(config))
            if is_sweep or config.get("safety_case"):
                return (run_sweep if is_sweep else run_case)(hydra, name, config, overrides, files)
            return ExitStatus(hydra.run(name, partial(run_job, flags=files), overrides).return_value)
    return ExitStatus.COMPLETED


def _file_flags(config_dir: str | None, config_path: str | None, config_name: str | None) -> list[str]:
    """The flags that a job's command needs, beside its overrides, to be run again."""
    flags = {"--config-dir": config_dir, "--config-path": config_path, "--config-name": config_name}
    return [word for flag, value in flags.items() if value for word in (flag, value)]
