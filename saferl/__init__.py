"""Monitor, verify, shield and statistically check RL agents against one temporal-logic spec.

Each name is imported when it is first used, so that `import saferl` and `saferl --help` stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from saferl.envs.model import Model as Model

def __getattr__(name: str) -> Any:
    if name == "Model":
        return import_module("saferl.envs.model").Model
    raise AttributeError(name)
