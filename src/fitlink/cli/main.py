"""The `fitlink` command: finds the subcommand and turns its outcome into an exit status."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from functools import partial

from fitlink.cli import commands
from fitlink.cli.process import run_command
from fitlink.version import BANNER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Without a width, argparse imports shutil and three compressors to ask the terminal for one.
FORMATTER = partial(argparse.RawDescriptionHelpFormatter, width=80)


class Parser(argparse.ArgumentParser):
    """The parsers of subcommands, and of theirs, are of this class too."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=FORMATTER, **settings)


def build_parser(wanted: str) -> argparse.ArgumentParser:
    """Import only the subcommand that is wanted, or all of them for the help."""
    parser = Parser(prog="fitlink", description="A linker for hosts and devices.")
    parser.add_argument("--version", action="version", version=BANNER)
    choices = parser.add_subparsers(metavar="COMMAND", required=True)
    files = sorted(os.listdir(commands.__path__[0]))
    names = [file.removesuffix(".py").replace("_", "-") for file in files if file[0] != "_"]
    for name in [wanted] if wanted in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
        description = module.__doc__ or ""
        command = choices.add_parser(
            name, help=description.partition("\n")[0], description=description
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser


def _run_subcommand() -> int:
    arguments = build_parser("".join(sys.argv[1:2])).parse_args()
    return int(arguments.run(arguments))


def main() -> int:
    if sys.argv[1:2] == ["link"]:  # Its arguments are GNU ld's, which argparse cannot read.
        from fitlink.cli import ld

        ld.main(sys.argv[2:])
    # argparse would search the disk for a translation of each of its phrases. Ours have none.
    vars(argparse)["_"] = lambda phrase: phrase
    try:
        return run_command(_run_subcommand)
    finally:
        gc.freeze()  # Or the exit searches every object for cycles, several times over.
