"""Run Edgewise from a checkout. An installed copy has the same command, `edgewise`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "plugins"))
sys.path.insert(0, str(Path(__file__).resolve().parent / "app"))

from edgewise.cli import main

if __name__ == "__main__":
    sys.exit(main())
