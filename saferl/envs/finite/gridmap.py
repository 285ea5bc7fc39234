"""Gridworld maps: read from text, or generated from a seed."""

import heapq
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from saferl.core.errors import SafeRLError, require
from saferl.envs.settings import MAX_MAP_SIDE, GridworldSettings

#: Guards that face up, down, left and right. The first four actions have the same order.
FACINGS = "^v<>"
_SHIPPED = Path(__file__).parent / "maps"
_CELLS = {symbol: symbol for symbol in f".#SG{FACINGS}"} | {"s": "S", "g": "G", "V": "v"}
_MAX_BYTES = 1 << 20

Cell = tuple[int, int]


@dataclass(frozen=True)
class GridMap:
    """One character a cell."""

    rows: tuple[str, ...]

    def find(self, symbols: str) -> list[Cell]:
        """The cells that hold any of the symbols, in reading order."""
        return [(r, c) for r, row in enumerate(self.rows) for c, symbol in enumerate(row) if symbol in symbols]

    def __str__(self) -> str:
        return "\n".join(" ".join(row) for row in self.rows)


def load_map(settings: GridworldSettings) -> GridMap:
    if settings.map == "generated":
        return _generate(settings)
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.txt"))}
    path = shipped.get(settings.map, Path(settings.map))
    require(
        path.is_file(),
        f"env.map: there is no file {path.resolve()}. Give a map file, 'generated', or one of {', '.join(shipped)}.",
    )
    require(path.stat().st_size <= _MAX_BYTES, f"env.map: {path} is larger than 1 MB, which no map is.")
    try:
        return parse_map(path.read_text(encoding="utf-8-sig"), str(path))
    except (OSError, UnicodeDecodeError) as error:
        raise SafeRLError(f"env.map: cannot read {path} ({error}). Save it as UTF-8 text.") from error


def parse_map(text: str, source: str = "The map") -> GridMap:
    """Blank lines and the spaces between cells mean nothing."""
    rows: list[str] = []
    start = ""
    lines = text.splitlines()
    for number, line in enumerate(lines, 1):
        cells = [(column, symbol) for column, symbol in enumerate(line, 1) if not symbol.isspace()]
        if not cells:
            continue
        for column, symbol in cells:
            place = f"line {number}, column {column}"
            require(
                symbol in _CELLS,
                f"{source}, {place}: unknown character {symbol!r}. A map holds nothing but . (free), # (wall), "
                "S (start), G (goal) and ^ v < > (guards).",
            )
            if _CELLS[symbol] == "S":
                require(not start, f"{source}, {place}: a second start; the first is at {start}. Keep one S.")
                start = place
        width = len(rows[0]) if rows else len(cells)
        column = cells[width][0] if len(cells) > width else cells[-1][0] + 1
        require(
            len(cells) == width,
            f"{source}, line {number}, column {column}: this row has {len(cells)} cells, but the first has {width}. "
            "Make all rows equally long.",
        )
        rows.append("".join(_CELLS[symbol] for _, symbol in cells))
        require(
            max(len(rows), width) <= MAX_MAP_SIDE,
            f"{source}, line {number}: a map has at most {MAX_MAP_SIDE} rows and {MAX_MAP_SIDE} columns.",
        )
    require(bool(rows), f"{source}, line 1, column 1: the map is empty. Write one row of cells on each line.")
    require(
        bool(start),
        f"{source}, line {len(lines)}, column {len(lines[-1]) + 1}: the map ends without a start. Mark one cell S.",
    )
    return GridMap(tuple(rows))


def _generate(settings: GridworldSettings) -> GridMap:
    """The open cells grow from one seed cell, so they are connected however many walls there are."""
    generator = np.random.default_rng(settings.seed)
    side = settings.size
    grid = np.full((side, side), "#")
    # Each cell has a random price, and the cheapest neighbour opens next. That leaves the walls scattered.
    price = generator.random((side, side))
    border = [(price.min(), divmod(int(price.argmin()), side))]
    met = {border[0][1]}
    for _ in range(side * side - settings.walls):
        row, column = cheapest = heapq.heappop(border)[1]
        grid[cheapest] = "."
        for cell in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if min(cell) >= 0 and max(cell) < side and cell not in met:
                met.add(cell)
                heapq.heappush(border, (price[cell], cell))
    pieces = ["S", *"G" * settings.goals, *generator.choice(list(FACINGS), settings.guards)]
    grid.flat[generator.choice(np.flatnonzero(grid == "."), len(pieces), replace=False)] = pieces
    return GridMap(tuple("".join(row) for row in grid))
