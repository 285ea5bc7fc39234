"""Serves auto_LiRPA's bounds. It runs in the side environment, so it keeps to Python 3.10 and torch 1.12."""

import warnings
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import Any

import numpy as np

from saferl.remote.protocol import Message
from saferl.remote.server import Calls, serve

_MODULES = {"RELU": "ReLU", "TANH": "Tanh", "SIGMOID": "Sigmoid"}


class Service:
    def __init__(self, **options: bool) -> None:
        self._options = options
        # On import it turns warnings on, and reports on its own dependencies. Users can do nothing about either.
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            import auto_LiRPA  # noqa: F401
        warnings.simplefilter("ignore")

    def load(self, activations: list[str], **arrays: Any) -> Message:
        import auto_LiRPA
        import torch

        modules = []
        for index, activation in enumerate(activations):
            weight, bias = (torch.from_numpy(arrays[f"{name}{index}"]) for name in ("weight", "bias"))
            linear = torch.nn.Linear(weight.shape[1], weight.shape[0])
            linear.load_state_dict({"weight": weight, "bias": bias})
            modules += [linear, *([getattr(torch.nn, _MODULES[activation])()] if activation in _MODULES else [])]
        example = torch.zeros(1, modules[0].in_features)
        self.model = auto_LiRPA.BoundedModule(torch.nn.Sequential(*modules), example, self._options, device="cpu")
        return {}

    def compute(self, low: Any, high: Any, rows: Any, method: str, **options: Any) -> Any:
        import torch
        from auto_LiRPA import BoundedTensor, PerturbationLpNorm

        low, high = torch.from_numpy(low), torch.from_numpy(high)
        boxes = BoundedTensor((low + high) / 2, PerturbationLpNorm(norm=np.inf, x_L=low, x_U=high))
        with torch.set_grad_enabled(method == "CROWN-Optimized"):
            factors = None if rows is None else torch.from_numpy(rows)
            return self.model.compute_bounds(x=(boxes,), C=factors, method=method, **options)

    def below(self, low: Any, high: Any, rows: Any, method: str) -> Message:
        if method == "IBP":
            offsets = self.compute(low, high, rows, method)[0].numpy()
            return {"weights": np.zeros((*offsets.shape, low.shape[1]), np.float32), "offsets": offsets}
        output, source = self.model.output_name[0], self.model.input_name[0]
        *_, found = self.compute(
            low, high, rows, method, bound_upper=False, return_A=True, needed_A_dict={output: [source]}
        )
        linear = found[output][source]
        return {"weights": linear["lA"].detach().numpy(), "offsets": linear["lbias"].detach().numpy()}


def _start() -> Calls:
    # With sparse slopes, CROWN-Optimized fails on a shape mismatch for some batches.
    service = Service(sparse_features_alpha=False, sparse_spec_alpha=False)
    return {"load": service.load, "below": service.below}


if __name__ == "__main__":
    serve("auto_LiRPA", _start)
