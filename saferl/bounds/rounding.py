"""How far floating-point results may lie from exact ones. Every bound in saferl takes its margins from here."""

from typing import Any

#: Relative error of one float64 operation or library function, with wide room to spare.
FLOAT64 = 2.0**-44
#: Absolute error, for results that underflow.
TINY = 2.0**-1000
#: Relative error of a cast to float32, or of a float32 library function: four units in the last place.
FLOAT32 = 2.0**-21
#: The smallest normal float32. Hardware may flush anything smaller to zero.
TINY32 = 2.0**-126
#: A float32 sum whose terms add up to less than this cannot overflow.
MAX32 = 1e38
#: Absolute error of a float32 tanh or sigmoid. saferl's kernel, torch and onnxruntime stay under half of it.
ACTIVATION32 = 1e-6
#: Scores this close count as tied. Stable-Baselines3 takes the argmax after a float32 softmax, which may level them.
TIE32 = 2.0**-19


def layer_error(absolute_sum: Any, terms: int, largest_weight: float) -> Any:
    """Bounds `|float32(W @ x + b) - (W @ x + b)|` in any order of summation, given `|W| @ |x| + |b|`.

    With n products and a bias, each term passes through at most n + 1 roundings, so the error is at most
    gamma(n + 1) times that sum (Higham, Accuracy and Stability of Numerical Algorithms, section 3.1). One more
    rounding covers a separate bias step. The extra 1% is some million times the float64 error of multiplying by W,
    so bounds that include this margin need no other for their own matrix products.
    """
    roundings = (terms + 2) * 2.0**-24
    gamma = 1.01 * roundings / (1 - roundings) if roundings < 0.5 else float("nan")
    return absolute_sum * gamma + (terms + 2) * (2 + largest_weight) * TINY32
