"""`-z ifunc-noplt`: the loader calls each IFUNC's resolver and relocates the code that uses it.

FreeBSD's kernel saves a jump on each call that way. Its loader needs the symbol's name, so an IFUNC
that is local or hidden keeps its PLT entry.
"""

from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.targets.ifuncs import is_own_ifunc

from fitlink.diagnostics import error
from fitlink.targets.base import Target


def export_ifuncs(graph: Graph, target: Target, dynamic: bool) -> None:
    if not target.allows_ifunc_noplt:
        raise error("bad-option", f"-z ifunc-noplt is not supported for {target.cpu.name}")
    if not dynamic:
        raise error("bad-option", "-z ifunc-noplt needs an output with a dynamic symbol table")
    for i in range(graph.globals.count):
        row = graph.symbols + graph.globals.data[i]
        if is_own_ifunc(row) and not (row.other & elf.STV_MASK or row.flags & kinds.LOCALIZED):
            row.flags |= kinds.EXPORTED | kinds.PREEMPTIBLE
