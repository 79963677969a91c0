"""The same as `usjax train`."""

import sys

from usjax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
