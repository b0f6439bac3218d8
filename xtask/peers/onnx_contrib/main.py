"""Writes cases of the quantised ops and of com.microsoft, with ONNX Runtime's outputs.

python main.py FOLDER && tensorport check --onnx FOLDER
"""

import argparse
from pathlib import Path

import floats
import integers
import tools
from writer import Writer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    out = Writer(parser.parse_args().folder)
    for family in [*floats.FAMILIES, *integers.FAMILIES, *tools.FAMILIES]:
        family(out)


if __name__ == "__main__":
    main()
