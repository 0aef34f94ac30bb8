"""Runs the command line as ``python -m vbcore``."""

import sys

from vbcore.cli import main

if __name__ == "__main__":
    sys.exit(main())
