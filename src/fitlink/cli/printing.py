"""How every command shows its diagnostics."""

import sys

from fitlink.diagnostics import Diagnostic


def print_diagnostics(diagnostics: list[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        print(f"fitlink: {diagnostic}", file=sys.stderr)
