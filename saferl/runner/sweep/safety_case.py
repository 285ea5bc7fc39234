"""`experiment=safety_case`: every analysis that applies, each as a job, and one record that holds all their stages."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from saferl.core.errors import SafeRLError
from saferl.runner.config.schema import KIND, required_keys
from saferl.runner.config.validation import keys_of_option, to_experiment_without
from saferl.runner.options import OPTIONS, Option
from saferl.runner.output.evidence import contradiction
from saferl.runner.output.record import ExitStatus, Family, RunRecord, Status
from saferl.runner.output.saved import load_record, with_details

#: The groups that examine the agent as it is. A shield or a repair would make it another one.
_ANALYSES = ("risk", "verifier", "stress", "smc")
_RECIPE = "experiment=safety_case"


def case_jobs(config: DictConfig, overrides: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The groups of analyses, and each job's overrides. The first job only obtains and monitors the agent.

    Naming an option, or `none`, narrows its group to that. A key goes to those options of its group that have it.
    """
    if "repair" in to_experiment_without(config, _ANALYSES).choices:
        raise SafeRLError("A safety case is about one agent. Repair it first, then name it with agent=file.")
    common = [one for one in overrides if _group(one) not in (*_ANALYSES, "hydra", "fail_on", "safety_case")]
    # Each job is an ordinary run, whose command runs only itself again.
    common = [one for one in common if one.lstrip("+") != _RECIPE]
    if config.hydra.runtime.choices.experiment not in ("none", "safety_case"):
        common += ["++safety_case=false", "++fail_on=none"]
    chosen = {group: str(OmegaConf.select(config, f"{group}.{KIND}", default="none")) for group in _ANALYSES}
    typed = set(map(_key, overrides))
    from_recipe = [group for group, kind in chosen.items() if kind != "none" and group not in typed]
    jobs = [[*common, *(f"{group}=none" for group in from_recipe)]]
    for group, kind in chosen.items():
        keys = [one for one in overrides if _key(one).startswith(f"{group}.")]
        off = [f"{other}=none" for other in from_recipe if other != group]
        only = kind if group in typed or kind != "none" else None
        jobs += [[*common, *off, *analysis] for analysis in _analyses(group, only, keys)]
    return list(_ANALYSES), jobs


def _analyses(group: str, only: str | None, overrides: Sequence[str]) -> Iterator[list[str]]:
    options = {kind: option for kind, option in OPTIONS[group].items() if only in (None, kind)}
    names = {one: _key(one).split(".")[1] for one in overrides}
    known = {key for option in options.values() for key in keys_of_option(option)}
    for kind, option in options.items():
        if only or _can_start(option, list(names.values())):
            # A key that no option has goes to all, whose refusal names it.
            own = [one for one, name in names.items() if name in keys_of_option(option) or name not in known]
            yield [f"{group}={kind}", *own]


def launch_case(
    hydra: Hydra,
    name: str,
    overrides: Sequence[str],
    jobs: Sequence[Sequence[str]],
    job: Callable[[DictConfig], Path],
    placement: Sequence[str],
) -> None:
    """Hydra's sweepers make only products of values, so the list goes straight to its launcher."""
    config = hydra.compose_config(name, [*overrides, *placement], RunMode.MULTIRUN)
    context = HydraContext(hydra.config_loader, Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(context, job, config)
    (first,) = launcher.launch(jobs[:1], 0)
    base = load_record(first.return_value)
    if base.status == Status.FINISHED and jobs[1:]:
        for returned in launcher.launch(jobs[1:], 1):
            # Raises what the job raised.
            _ = returned.return_value


def gather_case(record: RunRecord, jobs: Sequence[RunRecord]) -> None:
    """An analysis becomes the stage `<group>/<option>`."""
    base = jobs[0]
    record.title, record.stages = f"safety case: {base.title}", {}
    record.settings = {**base.settings, "fail_on": cast(Family, record.family).fail_on}
    for job in map(with_details, jobs):
        options = {group: f"{group}/{kind}" for group, kind in (job.place.values if job.place else {}).items()}
        for name, stage in job.stages.items():
            if job.folder == base.folder or name in options:
                files = [(job.folder / file).relative_to(record.folder).as_posix() for file in stage.files]
                record.stages[options.get(name, name)] = replace(stage, files=files, command=job.command)
    if (episodes := base.folder / "episodes.csv").is_file():
        shutil.copyfile(episodes, record.folder / episodes.name)
    failed = next((job for job in jobs if job.status == Status.FAILED), None)
    if problem := contradiction(record.stages):
        record.status, record.exit_status, record.error = Status.FAILED, ExitStatus.FAILED, problem
    elif failed and record.status == Status.FINISHED:
        record.status, record.error = Status.FAILED, f"{failed.place or ''}: {failed.error}".removeprefix(": ")
    elif record.status == Status.FINISHED and record.failing_verdicts():
        record.exit_status = ExitStatus.VERDICT


def _key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def _group(override: str) -> str:
    return re.split("[./]", _key(override))[0]


def _can_start(option: Option, given: Sequence[str]) -> bool:
    """False for an option that needs a file or a threshold that was not given."""
    return option.own_requirement is None and required_keys(option.settings) <= set(given)
