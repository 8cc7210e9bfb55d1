"""Link, with GNU ld's command line. `fitlink link --help` lists the options."""

import argparse

from fitlink.cli import ld


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def run(arguments: argparse.Namespace) -> None:
    ld.main(arguments.arguments)
