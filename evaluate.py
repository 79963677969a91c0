"""The same as `usjax evaluate`."""

import sys

from usjax.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
