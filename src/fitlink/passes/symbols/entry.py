"""The entry point, and the other symbols that options and scripts ask for by name."""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, show, warning
from fitlink.model import kinds
from fitlink.model.handles import find_symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import Script
    from fitlink.targets.base import Target

DEFAULT_ENTRY = b"_start"


def entry_name(options: Options, script: Script) -> bytes:
    return options.entry or script.entry or DEFAULT_ENTRY


def named_roots(
    graph: Graph, options: Options, target: Target, script: Script, outcome: Outcome
) -> list[int]:
    """The sections of the symbols that are asked for, which garbage collection must keep."""
    for name in options.required:
        symbol = find_symbol(graph, name)
        if not symbol or symbol.state == kinds.UNDEFINED:
            message, notes = f"undefined symbol: {show(name)}", ["required by --require-defined"]
            outcome.add([Diagnostic("undefined-symbol", message, notes=notes, symbol=show(name))])
    names = [entry_name(options, script), *script.externs]
    names += [*options.undefined, *options.required]
    names += [options.init, options.fini] if target.relocator.dynamic else []
    named = [symbol.section.id for name in names if (symbol := find_symbol(graph, name))]
    return named + target.roots


def entry_address(graph: Graph, options: Options, script: Script, outcome: Outcome) -> int:
    name = entry_name(options, script)
    symbol = find_symbol(graph, name)
    if symbol and symbol.defined:
        return symbol.address
    if options.shared and name == DEFAULT_ENTRY:
        return 0
    try:
        return int(name, 8 if name.startswith(b"0") and name.isdigit() else 0)
    except ValueError:
        code = (each for each in script.outputs() if each.name == b".text" and each.present)
        start = next((section.address for section in code), 0)
    # Firmware starts from its vector table, so as in GNU ld it need not name an entry.
    if options.entry or script.entry or not script.replaces_default:
        message = f"cannot find the entry symbol {show(name)}; starting at {start:#x}"
        outcome.add([warning("no-entry", message)])
    return start
