"""Unwind records for the PLT, so that a profiler or a signal handler can unwind from inside it."""

from __future__ import annotations

import _struct as struct

from fitlink.model.handles import add_local

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.synthetic.eh_frame import EhFrame
    from fitlink.synthetic.sections import SyntheticSections
    from fitlink.targets.base import Target

CODE_FIELD = 8


def describe_plt(
    graph: Graph, target: Target, tables: SyntheticSections, eh_frame: EhFrame
) -> None:
    """Add a CIE, and an FDE for each part of the PLT, if the inputs have records too."""
    cie, entry, table = target.plt_cie, target.plt_entry, tables.plt_records
    if not (cie and entry and tables.plt.size and tables.plt.live and eh_frame.can_precede(table)):
        return
    header = target.plt_header.unwind if target.relocator.plt_header_size else b""
    parts = [(tables.plt, header + entry.unwind)]
    if target.plt_tail and tables.plt_tail.size:
        parts.append((tables.plt_tail, target.plt_tail.unwind))
    [(_, kind, _, _)] = cie.relocations
    contents, relocations = _record(0, cie.code), []
    for code, instructions in parts:
        offset = len(contents)
        eh_frame.index_own_record(table, offset, code)
        relocations.append((offset + CODE_FIELD, kind, add_local(graph, b"", code.id, 0).id, 0))
        # The code's start and size, and that there is no augmentation data.
        contents += _record(offset + 4, struct.pack("<IIB", 0, code.size, 0) + instructions)
    table.contents, table.relocations = contents, relocations


def _record(distance_to_cie: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 8)
    return struct.pack("<II", 4 + len(body), distance_to_cie) + body
