"""What a formula still asks of the rest of a trace: a conjunction of clauses, each a disjunction of obligations.

Reductions use only that one window holds another, which is so at every step. They therefore change neither the truth
nor the position at which it becomes certain.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple, TypeAlias

from saferl.core.errors import require

#: The most obligations that a disjunction of conjunctions may have once it is multiplied out.
MAX_TERMS = 5_000


class Obligation(NamedTuple):
    """`left U[low,high] right` from the next position on or, if weak, its dual: release. Only weak ones may lapse."""

    weak: bool
    left: int
    right: int
    low: int
    high: int


Clause: TypeAlias = frozenset[Obligation]
Demand: TypeAlias = frozenset[Clause]

MET: Demand = frozenset()
BROKEN: Demand = frozenset([frozenset()])


def only(obligation: Obligation) -> Demand:
    return frozenset([frozenset([obligation])])


def met_at_end(demand: Demand) -> bool:
    return all(any(obligation.weak for obligation in clause) for clause in demand)


def both(demands: Iterable[Demand]) -> Demand:
    parts = [demand for demand in demands if demand]
    return parts[0] if len(parts) == 1 else _reduced(MET.union(*parts))


def either(demands: Iterable[Demand]) -> Demand:
    parts = [demand for demand in demands if demand != BROKEN]
    if MET in parts:
        return MET
    if len(parts) == 1:
        return parts[0]
    result = frozenset([_clause(o for part in parts if len(part) == 1 for clause in part for o in clause)])
    for part in parts:
        if len(part) > 1:
            require(
                len(part) * sum(map(len, result)) + len(result) * sum(map(len, part)) <= MAX_TERMS,
                f"The formula keeps more than {MAX_TERMS:,} alternatives open at once, too many to follow step by "
                "step. Use fewer temporal operators under |, F and U; evaluation on whole traces has no such limit.",
            )
            result = _reduced(frozenset(_clause(one | other) for one in result for other in part))
    return result


def _clause(obligations: Iterable[Obligation]) -> Clause:
    return frozenset(_fewest(obligations, join_weak=False))


def _reduced(clauses: Demand) -> Demand:
    """Without the clauses that others imply."""
    if frozenset() in clauses:
        return BROKEN
    single = [frozenset([o]) for o in _fewest((o for c in clauses if len(c) == 1 for o in c), join_weak=True)]
    wide = [clause for clause in clauses if len(clause) > 1]
    # A clause can imply only those that mention all its operators, which is far quicker to test.
    operators = {clause: frozenset(obligation[:3] for obligation in clause) for clause in (*single, *wide) if wide}
    needed = [
        clause
        for clause, own in ((clause, operators[clause]) for clause in wide)
        if not any(
            theirs <= own and other is not clause and _implies(other, clause) for other, theirs in operators.items()
        )
    ]
    return frozenset(single + needed)


def _fewest(obligations: Iterable[Obligation], *, join_weak: bool) -> list[Obligation]:
    """An equivalent set. In a conjunction weak windows that touch are joined, and of nested strong ones the inner
    stays. In a disjunction it is the other way round."""
    kept: list[Obligation] = []
    for (weak, _, _), group in groupby(sorted(set(obligations)), key=lambda obligation: obligation[:3]):
        run: list[Obligation] = []
        for new in group:
            if weak != join_weak:
                while run and run[-1].high >= new.high:
                    run.pop()
                if not run or run[-1].low < new.low:
                    run.append(new)
            elif run and new.low <= run[-1].high + 1:
                run[-1] = run[-1]._replace(high=max(run[-1].high, new.high))
            else:
                run.append(new)
        kept += run
    return kept


def _implies(clause: Clause, other: Clause) -> bool:
    return all(one in other or any(_is_stronger(one, candidate) for candidate in other) for one in clause)


def _is_stronger(one: Obligation, other: Obligation) -> bool:
    inner, outer = (other, one) if one.weak else (one, other)
    return one[:3] == other[:3] and outer.low <= inner.low and inner.high <= outer.high
