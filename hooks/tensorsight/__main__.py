"""`python -m tensorsight SCRIPT`, which is what `torchrun -m tensorsight SCRIPT` starts."""

import sys

from tensorsight.launcher import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
