"""A user's folder of settings files, as a source for Hydra. What Hydra or YAML would misread in silence is refused."""

import io
import math
import re
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from saferl.core.errors import SafeRLError, require
from saferl.runner.config.overrides import MAX_NESTING
from saferl.runner.options import CONF

MAX_FILE_BYTES = 1 << 20
#: With every alias written out.
MAX_VALUES = 20_000
_PACKAGE = re.compile(r"^\s*#\s*@package\s+(\S+)\s*$", re.MULTILINE)


def source_for(folder: Path) -> str:
    """Its entry in Hydra's search path."""
    require(folder.is_dir(), f"There is no folder {folder.resolve()} to read settings from.")
    for name in sorted(file.relative_to(CONF) for file in CONF.rglob("*.yaml")):
        require(
            not (folder / name).exists(),
            f"{folder / name} has the name of one of saferl's own files, so Hydra would ignore it. Rename it. "
            f"To build on saferl's file, begin yours with 'defaults: [{name.stem}, _self_]'.",
        )
    SourcesRegistry.instance().register(UserFiles)
    return f"{UserFiles.scheme()}://{folder.resolve()}"


class UserFiles(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "user"

    def is_config(self, config_path: str) -> bool:
        if not (found := super().is_config(config_path)):
            other = Path(self.path, f"{config_path.removesuffix('.yml')}.yml")
            require(not other.is_file(), f"Hydra reads only files that end in .yaml. Rename {other}.")
        return found

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        require(
            file.stat().st_size <= MAX_FILE_BYTES, f"{file} is over {MAX_FILE_BYTES >> 20} MiB, which is the limit."
        )
        try:
            text = file.read_text(encoding="utf-8-sig")
            require(bool(text.strip()), f"{file} is empty. Save it again, or write {{}} in it if it sets nothing.")
            _check(text, file)
            config = OmegaConf.create(_with_home(OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))))
        except UnicodeDecodeError as error:
            raise SafeRLError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
        except yaml.YAMLError as error:
            raise SafeRLError(
                f"{file} is not valid YAML. Put any formula in it in quotes, and indent with spaces.\n{error}"
            ) from error
        # Hydra itself overlooks the package line if a comment, `---` or a byte-order mark comes first.
        stated = _PACKAGE.search(text)
        package = stated[1] if stated else "_global_" if config_path.startswith("experiment/") else None
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", config, {"package": package})


def _with_home(value: Any) -> Any:
    """No shell has seen these paths, and `cache: ~/saferl` would make a folder named `~`."""
    if isinstance(value, dict):
        return {key: _with_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_home, value))
    return str(Path(value).expanduser()) if isinstance(value, str) and value.startswith("~/") else value


def _check(text: str, file: Path) -> None:
    values = 0.0
    #: For each list or mapping that is open: its anchor, and the number of values before it.
    open_parts: list[tuple[str | None, float]] = []
    sizes: dict[str | None, float] = {}
    for event in yaml.parse(text):
        place = f"{file}, line {event.start_mark.line + 1}"  # type: ignore[union-attr]
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.ScalarEvent):
            require(event.tag != "!", f'{place}: YAML drops an unquoted "!". Write "! {event.value}".')
            require(
                event.style is not None or not re.fullmatch(r"[-+]?0\d+", event.value),
                f"{place}: YAML takes a leading zero, as in {event.value}, for octal. Remove it, or quote the value.",
            )
        elif isinstance(event, yaml.CollectionStartEvent):
            open_parts.append((event.anchor, values))
            # An alias inside its own anchor has no end.
            sizes[event.anchor] = math.inf
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_parts.pop()
            sizes[anchor] = values - before
        require(len(open_parts) <= MAX_NESTING, f"{place}: values are nested more than {MAX_NESTING} deep.")
        require(values <= MAX_VALUES, f"{place}: with its aliases written out, it has over {MAX_VALUES:,} values.")
