"""`python -m saferl` is the `saferl` command."""

import sys

from saferl.runner.cli import main

if __name__ == "__main__":
    sys.exit(main())
