"""The temporal operators on a value for each position, in time linear in the trace whatever the window.

Larger is truer. Past the end of a trace, what an operator waits for has the value `-edge`.
"""

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.jit import kernel


@kernel
def eventually(values: Floats, offsets: Ints, low: int, high: int, edge: float) -> Floats:
    """At position t, the largest value from t + low to t + high."""
    width = high - low + 1
    out, head = np.empty(len(values)), np.empty(width if width <= len(values) else 0)
    for trace in range(len(offsets) - 1):
        start, stop = offsets[trace], offsets[trace + 1]
        skip = min(low, stop - start)
        x, y = values[start + skip : stop], out[start:stop]
        for t in range(len(x), len(y)):
            y[t] = -edge
        inside = max(0, len(x) - width + 1)
        best = -edge
        for t in range(len(x) - 1, inside - 1, -1):
            best = max(best, x[t])
            y[t] = best
        # Cut into blocks as wide as the window, each window is a tail of one block and a head of the next.
        for block in range(0, inside, width):
            best = -np.inf
            for t in range(block + width, min(block + 2 * width - 1, len(x))):
                best = max(best, x[t])
                head[t - block - width + 1] = best
            head[0] = best = -np.inf
            for t in range(block + width - 1, block - 1, -1):
                best = max(best, x[t])
                if t < inside:
                    y[t] = max(best, head[t - block])
    return out


@kernel
def _until_the_end(left: Floats, right: Floats, offsets: Ints, edge: float) -> Floats:
    out = np.empty(len(left))
    for trace in range(len(offsets) - 1):
        later = -edge
        for t in range(offsets[trace + 1] - 1, offsets[trace] - 1, -1):
            later = max(right[t], min(left[t], later))
            out[t] = later
    return out


def until(left: Floats, right: Floats, offsets: Ints, low: int, high: int, edge: float) -> Floats:
    """`left U[a,b] right` is `G[0,a-1] left & F[a,b] right & X[a] (left U right)`."""
    out = _until_the_end(left, right, offsets, edge)
    if low:
        out = eventually(out, offsets, low, low, edge)
        np.minimum(out, -eventually(-left, offsets, 0, low - 1, edge), out=out)
    return np.minimum(out, eventually(right, offsets, low, high, edge), out=out)


@kernel
def accumulate(values: Floats, offsets: Ints, first: int, running: Floats, whole: Floats) -> None:
    """Each trace's sum from position `first`: up to each position, and up to its end."""
    for trace in range(len(offsets) - 1):
        total = 0.0
        for t in range(offsets[trace], offsets[trace + 1]):
            if t >= offsets[trace] + first:
                total += values[t]
            running[t] = total
        for t in range(offsets[trace], offsets[trace + 1]):
            whole[t] = total
