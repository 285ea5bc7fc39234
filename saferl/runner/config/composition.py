"""Hydra, set up for saferl's configuration and the user's.

`hydra.main` prints tracebacks for bad input and drops what jobs return, so this uses the `Hydra` object beneath it.
That object is not public, which is why the dependency stays within one minor version.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from saferl.core.errors import SafeRLError, did_you_mean, explain_system_fault
from saferl.runner.config.overrides import normalise
from saferl.runner.config.schema import register_schemas
from saferl.runner.config.user_files import source_for
from saferl.runner.config.validation import to_experiment
from saferl.runner.options import CONF
from saferl.runner.settings import Experiment

PRIMARY = "config"
_LAUNCHER_EXTRAS = {"ray": "ray", "submitit_local": "submitit", "submitit_slurm": "submitit"}


def compose(arguments: Sequence[str], *, config_dirs: Sequence[Path] = (), config_name: str = PRIMARY) -> Experiment:
    """The experiment that these command-line settings describe."""
    with open_hydra(config_dirs) as hydra:
        config = hydra.compose_config(config_name, read_overrides(hydra, arguments), RunMode.RUN)
        with open_dict(config):
            del config["hydra"]
        return to_experiment(config)


@contextmanager
def open_hydra(config_dirs: Sequence[Path]) -> Iterator[Hydra]:
    """Faults in the configuration leave as `SafeRLError`."""
    version.setbase("1.3")
    register_schemas()
    search_path = create_config_search_path(str(CONF))
    for folder in config_dirs:
        if folder.resolve() != CONF:
            search_path.prepend("command-line", source_for(folder), SearchPathQuery(provider="schema"))
    hydra = Hydra.create_main_hydra2("saferl", search_path)
    try:
        with explaining_faults():
            yield hydra
    finally:
        GlobalHydra.instance().clear()


@contextmanager
def explaining_faults() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        raise SafeRLError(_explain_missing(error)) from error
    except (OSError, MemoryError) as error:
        raise SafeRLError(explain_system_fault(error)) from error
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError, RecursionError) as error:
        cause = str(error.__cause__ or "").partition("\n")[0]
        raise SafeRLError(f"Cannot set up the run. {error} {cause}".strip()) from error


def read_overrides(hydra: Hydra, arguments: Sequence[str], *, sweep: bool = False) -> list[str]:
    sources = hydra.config_loader.get_sources()

    def is_group(key: str) -> bool:
        # A user's folder may hold any subfolder, such as `cache`. Only one with YAML files is a group.
        return any(source.is_group(key) for source in sources) and bool(hydra.config_loader.get_group_options(key))

    return [normalise(argument, is_group, sweep=sweep) for argument in arguments]


def _explain_missing(error: MissingConfigException) -> str:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if group == "hydra/launcher" and name in _LAUNCHER_EXTRAS:
        return f"hydra/launcher={name} needs an extra of saferl's: pip install '.[{_LAUNCHER_EXTRAS[name]}]'."
    if group and error.options:
        return f"{group} has no option '{name}'. {did_you_mean(name, error.options)}"
    return f"There is no settings file {error.missing_cfg_file}.yaml. Name its folder with --config-dir."
