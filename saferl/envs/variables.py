"""Random variables as functions of standard normal numbers, which is the one form that every solver works in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError, did_you_mean, require

_MODE_GRID = np.linspace(-7, 7, 1401)
# Over the last unit of that grid, a bounded density that is highest at an end has long stopped rising.
_STILL_RISING = 1e-2


class Variable(ABC):
    """A distribution of your own. Both methods take a batch, with one row an episode."""

    #: How many standard normal numbers make one value.
    size: int = 1
    #: log p(mode). Only `stress.reward.marginalize=false` uses it.
    log_mode: float = 0.0

    @abstractmethod
    def from_normals(self, normals: Floats) -> Any:
        """From shape (episodes, size). Independent standard normal numbers must give this distribution."""

    @abstractmethod
    def log_likelihood(self, values: Any) -> Floats:
        """log p(value) - log p(mode), for each episode."""

    def to_normals(self, value: Any) -> Floats:
        """The inverse of `from_normals` for one value. Only `stress.start` needs it."""
        raise SafeRLError(f"{type(self).__name__} does not define to_normals, so its value cannot be chosen.")


class _Univariate(Variable):
    """By its quantile function. Parameters that are arrays give an array of independent values."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution
        self._shape = np.shape(distribution.median())
        self.size = int(np.prod(self._shape))
        self._log_density = getattr(distribution, "logpmf", None) or distribution.logpdf
        self._modes = self._find_modes()
        self.log_mode = float(self._modes.sum())

    def from_normals(self, normals: Floats) -> Any:
        normals = normals.reshape(-1, *self._shape)
        # Each tail from its own side, where floats are dense.
        tail = np.maximum(ndtr(-np.abs(normals)), 1e-300)
        return np.where(normals > 0, self._distribution.isf(tail), self._distribution.ppf(tail))

    def log_likelihood(self, values: Any) -> Floats:
        relative = np.minimum(self._log_density(values) - self._modes, 0.0)
        return np.asarray(relative.reshape(len(values), -1).sum(axis=1))

    def to_normals(self, value: Any) -> Floats:
        below = self._distribution.cdf(np.broadcast_to(value, self._shape))
        if hasattr(self._distribution, "pmf"):
            below = below - self._distribution.pmf(value) / 2
        return np.where(np.isfinite(self._log_density(value)), ndtri(np.clip(below, 1e-16, 1 - 1e-16)), np.nan).ravel()

    def _find_modes(self) -> Floats:
        grid = np.repeat(_MODE_GRID[:, None], self.size, axis=1)
        heights = self._heights(grid)
        rising = np.maximum(heights[0] - heights[100:-100].max(axis=0), heights[-1] - heights[100:-100].max(axis=0))
        require(bool(np.all(rising < _STILL_RISING)), "its density is unbounded or undefined, so it has no mode")
        finer = _MODE_GRID[heights.argmax(axis=0)] + np.linspace(-0.01, 0.01, 201)[:, None]
        return np.asarray(self._heights(finer).max(axis=0).reshape(self._shape))

    def _heights(self, normals: Floats) -> Floats:
        return np.asarray(self._log_density(self.from_normals(normals)).reshape(len(normals), -1))


class _Gaussian(Variable):
    """The commonest case, without SciPy's cost for each call: `mean + factor @ normals`."""

    def __init__(self, mean: Floats, factor: Floats) -> None:
        require(bool(np.all(np.diag(factor) > 0)), "its deviation must be above zero")
        self._mean, self._factor, self._inverse = mean, factor, np.linalg.inv(factor)
        self.size = len(factor)
        self.log_mode = float(-np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum())

    def from_normals(self, normals: Floats) -> Any:
        # A matrix product would round differently for each size of batch, and replays must be exact.
        mixed = sum(column[:, None] * row for column, row in zip(normals.T, self._factor.T, strict=True))
        return self._mean + np.reshape(mixed, (-1, *self._mean.shape))

    def log_likelihood(self, values: Any) -> Floats:
        centred = (values - self._mean).reshape(len(values), -1)
        normals = sum(column[:, None] * row for column, row in zip(centred.T, self._inverse.T, strict=True))
        return np.asarray(-0.5 * np.square(normals).sum(axis=1))

    def to_normals(self, value: Any) -> Floats:
        return np.asarray(self._inverse @ (value - self._mean).ravel())


def _as_variable(name: str, given: Any) -> Variable:
    try:
        if isinstance(given, Variable):
            return given
        if type(given).__name__ == "multivariate_normal_frozen":
            return _Gaussian(given.mean, np.linalg.cholesky(given.cov))
        require(hasattr(given, "dist"), "it is no frozen univariate or normal distribution, such as norm(0, 1)")
        if given.dist.name == "norm":
            return _Gaussian(np.asarray(given.mean()), np.diag(np.ravel(given.std())))
        return _Univariate(given)
    except (SafeRLError, np.linalg.LinAlgError) as error:
        raise SafeRLError(f"The variable '{name}' cannot be used: {error}. Write it as a saferl Variable.") from error


class Variables:
    """Named variables, flattened into one row of standard normal numbers."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        self._variables = {name: _as_variable(name, given) for name, given in named.items()}
        ends = [0, *accumulate(variable.size for variable in self._variables.values())]
        self._columns = dict(zip(named, map(slice, ends, ends[1:]), strict=True))
        self.size = ends[-1]
        self.log_mode = sum(variable.log_mode for variable in self._variables.values())

    def unflatten(self, normals: Floats) -> tuple[dict[str, Any], Floats]:
        """The values of a batch, and their log-likelihood."""
        values = {name: one.from_normals(normals[:, self._columns[name]]) for name, one in self._variables.items()}
        parts = (one.log_likelihood(values[name]) for name, one in self._variables.items())
        return values, sum(parts, np.zeros(len(normals)))

    def flatten(self, values: Mapping[str, Any]) -> Floats:
        """One row, with NaN for the variables that are not given."""
        row = np.full(self.size, np.nan)
        for name, value in values.items():
            require(name in self._columns, f"There is no variable '{name}'. {did_you_mean(name, self._columns)}")
            row[self._columns[name]] = normals = self._variables[name].to_normals(value)
            require(bool(np.isfinite(normals).all()), f"The variable '{name}' cannot take the value {value}.")
        return row
