"""The warnings that objects and libraries carry (GNU ld's manual, "Special Sections").

The text of .gnu.warning.NAME is shown for each object that refers to NAME. That is how glibc says
that `gets` is unsafe, or that `getpwnam` needs its shared libraries even in a static program. The
text of a plain .gnu.warning is shown whenever its object is linked.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import contents_of, string_in
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, name_of
from cython.cimports.fitlink.native.bytes import starts_with, text_to_bytes, to_bytes
from cython.cimports.fitlink.native.types import Index, Span

from fitlink.diagnostics import Diagnostic, show, warning

PREFIX = b".gnu.warning."


def link_warnings(graph: Graph, in_objects: list[tuple[int, int]]) -> list[Diagnostic]:
    found = []
    texts: dict[int, str] = {}  # By the id of the symbol.
    file: Index
    index: Index
    for file, index in in_objects + _in_libraries(graph):
        view = cython.address(graph.objects[file].view)
        name = text_to_bytes(string_in(view, view.section_names, view.headers[index].name))
        if not name.startswith(PREFIX):
            place = str(graph.files[file])
            found.append(warning("link-warning", _text(graph, file, index), place=place))
            continue
        number = graph.lookup(name[len(PREFIX) :])
        symbol = graph.symbols + number
        # A library's warning applies only if its definition is the one in use.
        applies = graph.objects[file].relocatable or symbol.file == file
        if applies and symbol.flags & kinds.REFERENCED and symbol.state > kinds.UNDEFINED:
            texts.setdefault(number, _text(graph, file, index))
    return found + _for_references(graph, texts) if texts else found


@cython.cfunc
def _in_libraries(graph: Graph) -> list[tuple[int, int]]:
    places = []
    count: Index = len(graph.files)
    for file in range(count):
        view = cython.address(graph.objects[file].view)
        if graph.objects[file].relocatable:
            continue
        for index in range(view.section_count):
            name = view.headers[index].name
            if name < view.section_names.size and starts_with(
                view.section_names.data + name, b".gnu.warning."
            ):
                places.append((file, index))
    return places


@cython.cfunc
def _text(graph: Graph, file: Index, index: Index) -> str:
    view, contents = cython.address(graph.objects[file].view), cython.declare(Span)
    if view.headers[index].type == elf.SHT_NOBITS:
        return ""
    contents_of(view, view.headers + index, cython.address(contents))
    return show(to_bytes(contents.data, contents.size).partition(b"\0")[0]).strip()


@cython.cfunc
def _for_references(graph: Graph, texts: dict[int, str]) -> list[Diagnostic]:
    is_warned_of = graph.arena.allocate(graph.symbol_count)
    number: Index
    for number in texts:
        is_warned_of[number] = True
    found = []
    count: Index = len(graph.files)
    for file in range(count):
        row = graph.objects + file
        if not row.relocatable:
            continue
        for i in range(row.view.first_global, row.view.symbol_count):
            number = row.symbol_ids[i]
            if is_warned_of[number] and row.view.symbols[i].section == elf.SHN_UNDEF:
                name, place = show(name_of(graph.symbols + number)), str(graph.files[file])
                text, notes = texts[number], [f"it refers to {name}"]
                found.append(warning("link-warning", text, place=place, notes=notes, symbol=name))
    return found
