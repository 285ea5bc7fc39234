"""Monitor, verify, shield and statistically check RL agents against one temporal-logic spec.

Each name is imported when it is first used, so that `import saferl` and `saferl --help` stay quick. `__init__.pyi`
lists them, for type checkers and for this loader alike. `rollout`, `monitor`, `smc` and `stress` are packages, so the
functions of those names are imported from their modules, as in `from saferl.smc.smc import smc`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
