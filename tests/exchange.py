"""Moves a model of every kind between machines.

python tests/exchange.py save FOLDER   # on one
python tests/exchange.py open FOLDER   # on the other
"""

import argparse
import platform
from pathlib import Path

from specimens import MAKERS, assert_opens_and_trains_on, save_all

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("action", choices=["save", "open"])
parser.add_argument("folder", type=Path)
arguments = parser.parse_args()

if arguments.action == "save":
    save_all(arguments.folder)
    print(f"{platform.machine()} saved {len(MAKERS)} models")
else:
    for name in MAKERS:
        assert_opens_and_trains_on(arguments.folder, name)
    print(f"{platform.machine()} opened {len(MAKERS)} models, which act as they did and train on")
