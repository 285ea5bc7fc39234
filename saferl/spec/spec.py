"""The requirement that every stage works on, with the formulas that are only monitored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from saferl.core.errors import SafeRLError
from saferl.spec.formula import Formula
from saferl.spec.parser import parse
from saferl.spec.settings import SpecSettings


@dataclass(frozen=True, eq=False)
class Spec:
    formula: Formula
    extra: Mapping[str, Formula] = field(default_factory=dict)
    params: Mapping[str, float] = field(default_factory=dict)

    @property
    def signals(self) -> frozenset[str]:
        """Those that any of the formulas uses."""
        return self.formula.signals.union(*(formula.signals for formula in self.extra.values()))


def make_spec(settings: SpecSettings | str, signals: Iterable[str] | None = None) -> Spec:
    """`signals` are the names that the environment or the recorded traces offer."""
    chosen = SpecSettings(settings) if isinstance(settings, str) else settings
    known = None if signals is None else tuple(signals)

    def read(key: str, text: str) -> Formula:
        try:
            return parse(text, chosen.params, signals=known)
        except SafeRLError as error:
            raise SafeRLError(f"{key}: {error}") from error

    return Spec(
        read("spec.formula", chosen.formula),
        {name: read(f"spec.extra.{name}", text) for name, text in chosen.extra.items()},
        dict(chosen.params),
    )
