"""The semantics of formulas by brute force, straight from docs/spec.md, and random formulas and episodes.

A formula here is a nested tuple. An episode is a mapping from `x`, `y` and `cost` to lists.
"""

import math
import operator

from hypothesis import strategies as st

FALSE, OPEN, TRUE = -1, 0, 1
RELATIONS = {
    "<": (operator.lt, lambda a, b: b - a),
    "<=": (operator.le, lambda a, b: b - a),
    ">": (operator.gt, operator.sub),
    ">=": (operator.ge, operator.sub),
    "==": (operator.eq, lambda a, b: -abs(a - b)),
    "!=": (operator.ne, lambda a, b: abs(a - b)),
}
SUMMANDS = {
    "cost": lambda episode: episode["cost"],
    "abs(x)": lambda episode: [abs(x) for x in episode["x"]],
    "y > 0": lambda episode: [float(y > 0) for y in episode["y"]],
    "x": lambda episode: episode["x"],
}

relations = st.sampled_from(list(RELATIONS))
windows = st.one_of(
    st.just((0, math.inf)),
    st.tuples(st.integers(0, 3), st.integers(0, 4)).map(lambda pair: (pair[0], sum(pair))),
    st.tuples(st.integers(1, 3), st.just(math.inf)),
)
comparisons = st.tuples(st.just("compare"), st.sampled_from(["x", "y", "x", "y", "cost"]), relations, st.integers(0, 1))
budgets = st.tuples(st.just("total"), st.sampled_from(list(SUMMANDS)), relations, st.integers(0, 3))
constants = st.tuples(st.sampled_from(["true", "false"]))


@st.composite
def formulas(draw, depth=3):
    kind = draw(st.sampled_from(["G", "F", "U", "U", "&", "|", "->", "!", "X", "WX", "atom"])) if depth else "atom"
    if kind == "atom":
        return draw(draw(st.sampled_from([comparisons] * 5 + [budgets, constants])))
    operands = [draw(formulas(depth - 1)) for _ in range(2 if kind in ("U", "&", "|", "->") else 1)]
    return (kind, draw(windows), *operands) if kind in ("G", "F", "U") else (kind, *operands)


@st.composite
def episodes(draw):
    # Few values, so that ties with the constants of atoms are common.
    rows = draw(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 1), st.integers(0, 1)), min_size=2, max_size=9))
    x, y, cost = ([float(value) for value in column] for column in zip(*rows, strict=True))
    return {"x": x, "y": y, "cost": [math.nan, *cost[1:]]}


def text(formula):
    match formula:
        case ("compare", name, relation, limit):
            return f"{name} {relation} {limit}"
        case ("total", summand, relation, limit):
            return f"total({summand}) {relation} {limit}"
        case ("U", (low, high), left, right):
            return f"({text(left)}) U[{low},{high}] ({text(right)})"
        case (kind, (int(low), high), operand):
            return f"{kind}[{low},{high}] ({text(operand)})"
        case (kind, left, right):
            return f"({text(left)}) {kind} ({text(right)})"
        case (kind, operand):
            return f"{kind} ({text(operand)})"
    return formula[0]


def value(formula, episode, mode):
    """On all of `episode`, whose first entry is the first evaluated position.

    "truth" and "robustness" take the episode to have ended; "prefix" is three-valued, and takes it to go on.
    """
    length = len(episode["x"])
    top = math.inf if mode == "robustness" else TRUE
    # What an operator that looks past the end finds there, if it needs a position.
    beyond = OPEN if mode == "prefix" else -top

    def compare(left, relation, right):
        holds, margin = RELATIONS[relation]
        return margin(left, right) if mode == "robustness" else TRUE if holds(left, right) else FALSE

    def at(formula, t):
        match formula:
            case ("true",):
                return top
            case ("false",):
                return -top
            case ("compare", name, relation, limit):
                return compare(episode[name][t], relation, limit)
            case ("total", summand, relation, limit):
                so_far = compare(sum(SUMMANDS[summand](episode)), relation, limit)
                for_good = summand != "x" and (so_far, relation[0]) in ((FALSE, "<"), (TRUE, ">"))
                return so_far if mode != "prefix" or for_good else OPEN
            case ("!", operand):
                return -at(operand, t)
            case ("&", left, right):
                return min(at(left, t), at(right, t))
            case ("|", left, right):
                return max(at(left, t), at(right, t))
            case ("->", left, right):
                return max(-at(left, t), at(right, t))
            case ("X", operand):
                return at(operand, t + 1) if t + 1 < length else beyond
            case ("WX", operand):
                return at(operand, t + 1) if t + 1 < length else -beyond
            case ("F", window, operand):
                return max(at(operand, j) if j < length else beyond for j in steps(t, window))
            case ("G", window, operand):
                return min(at(operand, j) if j < length else -beyond for j in steps(t, window))
            case ("U", window, left, right):
                return max(
                    min([at(right, j) if j < length else beyond, *(at(left, i) for i in range(t, min(j, length)))])
                    for j in steps(t, window)
                )

    def steps(t, window):
        """Positions past the end are all alike, so one stands for them."""
        return range(min(t + window[0], length), min(t + window[1], length) + 1)

    return at(formula, 0)


def expected(formula, episode):
    """(satisfied, the position at which a prefix decides it or None, robustness)."""
    first = int("cost" in text(formula))

    def up_to(last):
        return {name: values[first : last + 1] for name, values in episode.items()}

    last = len(episode["x"]) - 1
    settled = next((t for t in range(first, last + 1) if value(formula, up_to(t), "prefix") != OPEN), None)
    return value(formula, up_to(last), "truth") == TRUE, settled, value(formula, up_to(last), "robustness")
