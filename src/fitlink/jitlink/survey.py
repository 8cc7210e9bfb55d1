"""What the objects ask of the memory that they are loaded in: its size, and where it may be."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, name_of
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import compare_text, starts_with, text_to_bytes
from cython.cimports.fitlink.native.types import i64, u64
from cython.cimports.fitlink.targets.relocate import Relocator, Site, SiteRef, decode

from fitlink.diagnostics import LinkError, demangle, error, foreign_input, show

LOWEST = cython.declare(i64, 1 << 20)  # The kernel keeps the first pages empty.
HIGHEST = cython.declare(i64, 1 << 48)
LONG_REACH = cython.declare(i64, 1 << 46)
PAGE_ROUNDING = cython.declare(i64, 4096)  # Of a distance between pages.


def thread_local_error(name: bytes, place: str = "") -> LinkError:
    message = f"{demangle(name)} is thread-local, which fitlink.jit cannot load"
    notes = ["link a shared library instead, or use pthread_getspecific"]
    return error("unsupported", message, place=place, notes=notes, symbol=show(name))


def check_loadable(graph: Graph) -> None:
    for number in range(graph.symbol_count):
        symbol = graph.symbols + number
        # On AArch64, gas gives this type to the mapping symbol of thread-local data too.
        if symbol.type == elf.STT_TLS and (symbol.state, name_of(symbol)) != (kinds.DEFINED, b"$d"):
            raise thread_local_error(name_of(symbol), str(graph.files[symbol.file]))
        is_function: cython.bint = symbol.type == elf.STT_FUNC and symbol.state == kinds.DEFINED
        if is_function and _is_fragment(graph, symbol.section):
            raise _refusal(graph, symbol.section, "has a function of its own")
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        section = graph.sections + number
        if not section.size or not section.flags & elf.SHF_ALLOC:
            continue
        if section.flags & elf.SHF_TLS:
            raise _refusal(graph, number, "is thread-local")
        if section.flags & elf.SHF_WRITE and section.flags & elf.SHF_EXECINSTR:
            raise _refusal(graph, number, "is both writable and executable")
        if section.type == elf.SHT_PREINIT_ARRAY:
            raise _refusal(graph, number, "has constructors that only a program may have")
    for file in graph.files:
        if file.needs_executable_stack:
            raise foreign_input(file, "needs an executable stack, which fitlink.jit cannot give")


@cython.cfunc
def _refusal(graph: Graph, number: int, trait: str) -> LinkError:
    section = graph.sections + cython.cast(u64, number)
    message = f"{show(text_to_bytes(section.name))} {trait}, which fitlink.jit cannot load"
    return error("unsupported", message, place=str(graph.files[section.file]))


@cython.cfunc
@cython.exceptval(check=False)
def _is_fragment(graph: Graph, number: u64) -> cython.bint:
    section = graph.sections + number
    if number < kinds.FIRST_SECTION or not section.size or not section.flags & elf.SHF_ALLOC:
        return False
    return not compare_text(section.name, b".init") or not compare_text(section.name, b".fini")


def has_fragments(graph: Graph) -> bool:
    """Whether there are pieces of the functions .init and .fini, as OpenSSL has."""
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        if _is_fragment(graph, number):
            return True
    return False


def has_function_arrays(graph: Graph) -> bool:
    """Whether there are lists of constructors or destructors."""
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        name = graph.sections[number].name
        if starts_with(name, b".init_array") or starts_with(name, b".fini_array"):
            return True
        if starts_with(name, b".ctors") or starts_with(name, b".dtors"):
            return True
    return False


@cython.final
@cython.cclass
class Survey:
    """`size` holds the sections in any order. From `lowest` to `highest`, all is within reach.

    Calls and loads from the GOT reach anywhere. A direct reference to something outside needs the
    code to be near it, and an absolute address in a short field needs it to be low. Where those
    conflict, the earlier one wins, and relocating reports the other.
    """

    size: int = cython.declare(object, visibility="readonly")  # type: ignore
    lowest = cython.declare(i64, visibility="readonly")
    highest = cython.declare(i64, visibility="readonly")

    def __init__(self, relocator: Relocator) -> None:
        graph = relocator.graph
        self.lowest, self.highest = LOWEST, HIGHEST
        size: u64 = 0
        limit: u64 = HIGHEST
        site = cython.declare(Site)
        for number in range(kinds.FIRST_SECTION, graph.section_count):
            section = graph.sections + number
            if not section.state & kinds.LIVE or not section.flags & elf.SHF_ALLOC:
                continue
            # Its output section may be padded to its alignment too.
            size += min(section.size, limit) + 2 * min(bit(section.alignment), limit)
            size = min(size, limit)
            for position in range(section.relocation_count):
                if decode(relocator, cython.address(site), section, position):
                    self.narrow(cython.address(site))
        self.size = size

    @cython.cfunc
    @cython.exceptval(check=False)
    def narrow(self, site: SiteRef) -> cython.void:
        howto = site.howto
        if howto.subject != kinds.SYMBOL or howto.maximum >= LONG_REACH:
            return
        is_outside: cython.bint = site.symbol.section == kinds.ABSOLUTE
        lowest, highest = self.lowest, self.highest
        if is_outside and howto.origin != kinds.FROM_ZERO:
            address: i64 = site.symbol.value + site.addend
            lowest = max(lowest, address - howto.maximum + PAGE_ROUNDING)
            highest = min(highest, address - howto.minimum - PAGE_ROUNDING)
        elif not is_outside and howto.origin == kinds.FROM_ZERO:
            highest = min(highest, howto.maximum)
        if lowest < highest:
            self.lowest, self.highest = lowest, highest
