"""The functions in which a white-box model is written."""

from saferl.core.ops import clip, cos, exp, float32, floor, log, maximum, minimum, sin, sqrt, tanh, where

__all__ = ["clip", "cos", "exp", "float32", "floor", "log", "maximum", "minimum", "sin", "sqrt", "tanh", "where"]
