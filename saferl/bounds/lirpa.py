"""Network bounds by auto_LiRPA, in a worker process. They are plain float32 results, with no rounding margin."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from saferl.bounds.crown import Method
from saferl.bounds.linear import Inputs, Linear, LinearBounds
from saferl.core.network import Layer
from saferl.remote.side_environment import SideEnvironment
from saferl.remote.worker import Worker, module_command

ENVIRONMENT = SideEnvironment(
    "auto_LiRPA",
    "3.10",
    (
        "auto-lirpa==0.3",
        "appdirs==1.4.4",
        "numpy==1.23.5",
        "setuptools==79.0.1",
        "torch==1.12.1",
        "tqdm==4.70.2",
        "typing-extensions==4.16.0",
    ),
    "Set verifier.python to an interpreter that has auto_LiRPA, or use verifier.engine=saferl.",
)
METHODS = {"interval": "IBP", "crown": "CROWN", "alpha": "CROWN-Optimized"}
_TIMEOUT = 600.0
# auto_LiRPA keeps (boxes, neurons, neurons) tensors. This many numbers in one of them make a call.
_CALL = 1 << 22


def start_worker(python: Path | str | None = None) -> Worker:
    """In the given interpreter, or in the pinned side environment."""
    command = module_command(python or ENVIRONMENT.interpreter(), "saferl.bounds.lirpa_worker")
    return Worker(command, "auto_LiRPA", timeout=_TIMEOUT)


class Lirpa(LinearBounds):
    """A worker holds one network at a time. auto_LiRPA takes boxes, so each input set is widened to its box."""

    def __init__(self, worker: Worker, layers: Sequence[Layer], method: Method = "crown") -> None:
        self.device = torch.device("cpu")
        self._worker, self._method = worker, method
        self._boxes_a_call = max(1, _CALL // max(max(layer.weight.shape) for layer in layers) ** 2)
        arrays = {
            f"{name}{index}": getattr(layer, name) for index, layer in enumerate(layers) for name in ("weight", "bias")
        }
        worker.call("load", activations=[layer.activation.name for layer in layers], **arrays)

    def below(self, inputs: Inputs, rows: Tensor) -> Linear:
        low, high = (inputs.center - inputs.reach)[:, 0], (inputs.center + inputs.reach)[:, 0]
        parts = (torch.split(each.float(), self._boxes_a_call) for each in (low, high, rows.expand(len(low), -1, -1)))
        return Linear(*map(torch.cat, zip(*map(self._call, *parts), strict=True)))

    def _call(self, low: Tensor, high: Tensor, rows: Tensor) -> Linear:
        method = METHODS["crown" if self._method == "alpha" and time.monotonic() > self.deadline else self._method]
        reply = self._worker.call("below", method=method, low=low.numpy(), high=high.numpy(), rows=rows.numpy())
        return Linear(self.tensor(reply["weights"]), self.tensor(reply["offsets"]))
