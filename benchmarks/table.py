"""The rows that every benchmark prints, and the outside data that some of them read."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Row(NamedTuple):
    job: str
    saferl: str
    #: A peer that ran side by side, or else an exact or published figure.
    reference: str = ""
    #: Of the peer's cost to saferl's, and only for a peer that ran side by side.
    ratio: float | None = None


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |"


def show(rows: Iterable[Row]) -> None:
    for *texts, ratio in rows:
        print(line([*texts, "" if ratio is None else f"{ratio:,.{1 if ratio < 100 else 0}f}"]), flush=True)


def data_folder(name: str) -> Path:
    """Ends the benchmark without rows if it is absent."""
    folder = Path(os.environ.get("SAFERL_DATA", ROOT.parent / "shared" / "data")).resolve() / name
    if not folder.is_dir():
        print(f"Skipped, since there is no {folder}. Set SAFERL_DATA to the folder that holds it.", file=sys.stderr)
        raise SystemExit
    return folder
