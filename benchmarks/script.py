"""What every benchmark does: take `--quick`, and print Markdown tables."""

import argparse
import sys
from itertools import chain


def options_parser(quick="small samples"):
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--quick", action="store_true", help=quick)
    return parser


def is_quick():
    return options_parser().parse_args().quick


def print_table(header, rows):
    """Print each row as it comes, since some take minutes."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
