"""``python -m tilerestore`` is the `tilerestore` command."""

import sys

from tilerestore.cli import script

if __name__ == "__main__":
    sys.exit(script())
