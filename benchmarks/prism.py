"""The gridworld in the PRISM language, written from its rules and with none of saferl's model. Storm builds it.

A step takes three phases, which keeps each expression short: the agent moves, each guard's options are noted, and
the guards move. The states of phase 0 are those of the game.
"""

from itertools import combinations, product

from saferl.envs.finite.gridmap import FACINGS, GridMap

STAY = 4
#: True in the states from which every strategy may be caught.
LOSING = 'P>0 [F "caught"]'


def prism_model(grid: GridMap, vision: int = 2) -> str:
    # One spare column keeps a step off the side from landing in the next row.
    width = len(grid.rows[0]) + 1
    steps = (-width, width, -1, 1, 0)
    cells = {row * width + col for row, col in grid.find(f".SG{FACINGS}")}
    starts = grid.find(FACINGS)
    guards = range(len(starts))

    def clear(who: str, way: int, distance: int = 1) -> str:
        good = [c for c in sorted(cells) if all(c + k * steps[way] in cells for k in range(1, distance + 1))]
        return _any([f"{who}={cell}" for cell in good])

    def empty(cell: str, but: int = -1) -> str:
        return _all([f"{cell}!=g{guard}" for guard in guards if guard != but])

    def open_to(guard: int, way: int) -> str:
        there = f"g{guard}+({steps[way]})"
        return _all([clear(f"g{guard}", way), f"{there}!=a", empty(there, guard)])

    def option(guard: int, way: int) -> str:
        others = _any([open_to(guard, other) for other in range(4) if other != way])
        return f"({open_to(guard, way)} & (f{guard}!={way ^ 1} | !{others}))"

    def sees(guard: int, way: int) -> str:
        def ahead(facing: int) -> str:
            reach = range(1, vision + 1)
            at = [f"a=g{guard}+({steps[way] + k * steps[facing]}) & {clear('a', facing ^ 1, k)}" for k in reach]
            return _any(at)

        return ahead(way) if way != STAY else _any([f"f{guard}={facing} & {ahead(facing)}" for facing in range(4)])

    def valid(ways: tuple[int, ...]) -> str:
        each = [f"o{g}_{w}" if w != STAY else "!" + _any([f"o{g}_{d}" for d in range(4)]) for g, w in enumerate(ways)]
        apart = [f"g{g}+({steps[ways[g]]})!=g{h}+({steps[ways[h]]})" for g, h in combinations(guards, 2)]
        return _all(each + apart)

    def update(ways: tuple[int, ...]) -> str:
        moves = [f"(g{g}'=g{g}+({steps[w]}))&(f{g}'={w})" for g, w in enumerate(ways) if w != STAY]
        caught = _any([sees(guard, way) for guard, way in enumerate(ways)])
        return "&".join([*moves, *(f"(o{g}_{w}'=false)" for g, w in options), f"(caught'={caught})", "(phase'=0)"])

    options = list(product(guards, range(4)))
    joints = list(product(range(5), repeat=len(starts)))
    noted = [f"(o{guard}_{way}'={option(guard, way)})" for guard, way in options]
    top = max(cells)
    ((start_row, start_col),) = grid.find("S")
    lines = [
        "mdp",
        f"formula joint = {'+'.join(f'({valid(ways)}?1:0)' for ways in joints)};",
        "module world",
        f"phase:[0..2]; caught:bool; a:[0..{top}] init {start_row * width + start_col};",
        *(
            f"g{guard}:[0..{top}] init {row * width + col}; f{guard}:[0..3] init {FACINGS.index(grid.rows[row][col])};"
            for guard, (row, col) in enumerate(starts)
        ),
        *(f"o{guard}_{way}:bool;" for guard, way in options),
        *(
            f"[] phase=0 & !caught -> (a'={clear('a', way)} & {empty(f'a+({step})')} ? a+({step}) : a)&(phase'=1);"
            for way, step in enumerate(steps)
        ),
        "[] phase=1 -> " + "&".join([*noted, "(phase'=2)"]) + ";",
        "[] phase=2 & joint>0 -> " + "+".join(f"({valid(ways)}?1/joint:0):{update(ways)}" for ways in joints) + ";",
        f"[] phase=2 & joint=0 -> {update((STAY,) * len(starts))};",
        "[] caught -> true;",
        "endmodule",
        'label "caught" = caught;',
        'label "turn" = phase=0 & !caught;',
    ]
    return "\n".join(lines)


def _any(terms: list[str]) -> str:
    return f"({' | '.join(terms) or 'false'})"


def _all(terms: list[str]) -> str:
    return f"({' & '.join(terms) or 'true'})"
