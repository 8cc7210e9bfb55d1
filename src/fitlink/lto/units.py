"""Which bytecode files are optimised together, and which must each be compiled by itself."""

from fitlink.diagnostics import error
from fitlink.lto import resolutions
from fitlink.lto.file_rules import placed_by_name
from fitlink.lto.plugins import Unit
from fitlink.lto.symbol_load import SymbolLoad
from fitlink.lto.used_symbols import all_statements
from fitlink.model.files import InputFile
from fitlink.model.graph import Graph
from fitlink.model.handles import find_symbol
from fitlink.passes.inputs.loaded import Inputs


def choose_units(load: SymbolLoad, inputs: Inputs, overridden: list[bytes]) -> list[Unit]:
    """The sets of files to compile together: those of each plugin, less any that must be apart."""
    placed = placed_by_name(all_statements(inputs.script), load.claimed)
    load.preserved |= placed  # The rule may be a KEEP, as for a vector table.
    apart = _compiled_apart(load, inputs.graph, placed, [*inputs.options.wrapped, *overridden])
    units: dict[object, Unit] = {}
    for file, extent in load.offers.items():
        claimed = load.claimed.get(file)
        alone = claimed is not None and file in apart
        if alone and file in load.offloaded:
            message = "holds code for an accelerator, so it cannot be compiled apart"
            notes = ["compile this file without -flto"]
            raise error("lto-failed", message, place=str(file), notes=notes)
        reader = claimed.reader if claimed else load.plugins.gcc()
        assert reader
        unit = units.setdefault(file if alone else reader, Unit(reader, alone=alone))
        unit.offers[file] = extent
        unit.members += [claimed] if claimed else []
    return list(units.values())


def _compiled_apart(
    load: SymbolLoad, graph: Graph, placed: set[InputFile], replaced: list[bytes]
) -> set[InputFile]:
    """The files to compile one by one: a script places them, or a definition is replaced.

    A compiler joins each call to a definition of that name, before --wrap or a script can come
    between them. gcc also inlines a weak function after being told that machine code beat it.
    """
    symbols = (find_symbol(graph, name) for name in replaced)
    readers = {each.file: each.reader for each in load.claimed.values()}
    apart = placed | {symbol.file for symbol in symbols if symbol and symbol.defined}
    beaten_by: dict[InputFile, set[InputFile]] = {}
    for each in load.claimed.values():
        if not each.reader.is_llvm:
            for winner in resolutions.weak_winners(graph, each):
                beaten_by.setdefault(winner, set()).add(each.file)
                if readers.get(winner) is not each.reader:
                    apart.add(each.file)
    pending = list(apart)  # A file that is compiled apart is machine code to the others.
    while pending:
        losers = beaten_by.pop(pending.pop(), set())
        apart |= losers
        pending += losers
    return apart
