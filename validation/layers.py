"""Scores layer segmentation against public scans and simulated eyes, and draws the worst cases.

python validation/layers.py DATA OVERLAYS [--only lines grades] [--eyes 10]
"""

import argparse
from pathlib import Path

from layers_real import cube, lines, radials, swollen_lines
from layers_simulated import grades, recovery, useless

CHECKS = {check.__name__: check for check in (lines, radials, swollen_lines, cube, grades, recovery, useless)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public scans")
    parser.add_argument("overlays", type=Path, help="the folder to draw into")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--eyes", type=int, default=10, help="simulated eyes for each Frisén grade")
    options = parser.parse_args()
    options.overlays.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        CHECKS[name](options)


if __name__ == "__main__":
    main()
