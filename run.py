"""The `saferl` command, for a checkout: `python run.py --help`."""

import sys

from saferl.runner.cli import main

if __name__ == "__main__":
    sys.exit(main())
