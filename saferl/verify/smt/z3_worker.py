"""Z3 in a process of its own. On large queries it overruns its time-out many times over, and only a kill stops it."""

from fractions import Fraction
from typing import Any

from saferl.remote.protocol import Message
from saferl.remote.server import serve

SERVICE = "z3"


def solve(script: Any, variables: list[str]) -> Message:
    """`script` is SMT-LIB as UTF-8 bytes. If it is satisfiable, the reply has a value for each of `variables`."""
    import z3

    context = z3.Context()
    solver = z3.SolverFor("QF_LRA", ctx=context)
    solver.from_string(script.tobytes().decode())
    answer = str(solver.check())
    if answer != "sat":
        return {"answer": answer}
    values = [solver.model().eval(z3.Real(name, context), model_completion=True) for name in variables]
    return {"answer": answer, "values": [float(Fraction(value.as_fraction())) for value in values]}


if __name__ == "__main__":
    serve(SERVICE, lambda: {"solve": solve})
