"""`python launch.py MODULE` runs one of saferl's modules in an interpreter in which saferl is not installed."""

import runpy
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    # A bare stand-in for the package. Putting its parent on the path would bring in the main environment's libraries.
    package = sys.modules["saferl"] = types.ModuleType("saferl")
    package.__path__ = [str(folder.parent)]
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
