"""Where torch works."""

from saferl.core.errors import require


def choose_device(device: str) -> str:
    """`auto` takes a GPU if there is one."""
    if device == "cpu":
        return device
    import torch

    available = torch.cuda.is_available()
    require(available or device == "auto", f"device={device}, but torch finds no GPU. Use device=auto or device=cpu.")
    if device == "auto":
        return "cuda" if available else "cpu"
    return device
