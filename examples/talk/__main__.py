"""Draw the figures of the talk: python examples/talk [FOLDER]."""

import argparse
import importlib
from pathlib import Path

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path("talk-figures"))
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)
for source in sorted(HERE.glob("figure_*.py")):
    target = folder / f"talk_{source.stem.removeprefix('figure_')}.png"
    importlib.import_module(source.stem).draw().savefig(target, dpi=80)
    print(target)
