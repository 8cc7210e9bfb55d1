"""The layout of loaded code: its code, constants and variables, each on pages of their own."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model.statements import (
    Assignment,
    Data,
    OutputSection,
    Rule,
    Selector,
)

from fitlink.diagnostics import error, show
from fitlink.jitlink.pages import PAGE_SIZE
from fitlink.jitlink.symbols import DSO_HANDLE
from fitlink.model.statements import DISCARD, DOT
from fitlink.script.default import function_array, provide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

    from fitlink.model.statements import Statement

    Frame: TypeAlias = tuple[str, str]

# Selectors do not change, so every link shares these. A section whose name has no leading dot is
# left an orphan, which gives it its __start_ and __stop_ symbols.
ANY, DOTTED = [Selector(b"*")], [Selector(b".*")]
UNREAD = [Selector(glob) for glob in b".rela.* .note.* .sframe .dynamic".split()]
RECORDS = [Selector(b".eh_frame")]
RELOCATED = [Selector(glob) for glob in b".got .got.plt .data.rel.ro .data.rel.ro.*".split()]
DATA = [Selector(glob) for glob in b".data .data.* .ldata*".split()]
ZEROS = [Selector(glob) for glob in b".bss .bss.* .dynbss .lbss* COMMON LARGE_COMMON".split()]
FUNCTION_ALIGNMENT = 16
PADDING = 3 * PAGE_SIZE  # The most that the layout adds to the sizes of its sections.


@cython.final
@cython.cclass
class MemoryLayout:
    """Once the layout has run, the `result` of each boundary is its address."""

    statements: list[Statement] = cython.declare(list, visibility="readonly")
    start = cython.declare(Assignment, visibility="readonly")
    end_of_code = cython.declare(Assignment, visibility="readonly")
    end_of_constants = cython.declare(Assignment, visibility="readonly")
    eh_frame = cython.declare(OutputSection, visibility="readonly")
    arrays = cython.declare(list[OutputSection], visibility="readonly")
    init_and_fini = cython.declare(list[OutputSection], visibility="readonly")
    constants: OutputSection

    def __init__(
        self, has_arrays: bool, frame: Frame | None, has_handle: bool, keeps_unloaded: bool
    ) -> None:
        """With a `frame`, the fragments of .init and .fini are made into functions."""
        self.init_and_fini = []
        if frame:
            self.init_and_fini = [_function(b".init", frame), _function(b".fini", frame)]
        self.start = Assignment(DOT, 0)
        self.end_of_code = Assignment(DOT, ("ALIGN", PAGE_SIZE))
        self.end_of_constants = Assignment(DOT, ("ALIGN", PAGE_SIZE))
        self.eh_frame = OutputSection(b".eh_frame", [Rule(RECORDS), Data(4, 0, "")])
        self.arrays = []
        if has_arrays:
            self.arrays.append(function_array(b"init_array", b".ctors"))
            self.arrays.append(function_array(b"fini_array", b".dtors"))
        read_only = _by_flags(DOTTED, elf.SHF_ALLOC, elf.SHF_WRITE)
        self.constants = OutputSection(b".rodata", [Rule(RELOCATED), read_only])
        if has_handle:
            self.constants.commands.insert(0, provide(DSO_HANDLE, hidden=True))
        unloaded = [] if keeps_unloaded else [_by_flags(ANY, 0, elf.SHF_ALLOC)]
        self.statements = [
            self.start,
            OutputSection(DISCARD, [Rule(UNREAD), *unloaded]),
            *self.init_and_fini,
            OutputSection(b".text", [_by_flags(DOTTED, elf.SHF_ALLOC | elf.SHF_EXECINSTR, 0)]),
            self.end_of_code,
            self.eh_frame,
            *self.arrays,
            self.constants,
            self.end_of_constants,
            OutputSection(b".data", [Rule(DATA)]),
            OutputSection(b".bss", [Rule(ZEROS)]),
        ]

    def loaded_sections(self, outputs: list[OutputSection], end: int) -> list[OutputSection]:
        """Those that take memory. An orphan's flags may have put it where it could not work."""
        loaded = [each for each in outputs if each.present and each.flags & elf.SHF_ALLOC]
        section: OutputSection
        for section in loaded:
            is_code = bool(section.flags & elf.SHF_EXECINSTR)
            is_variable = bool(section.flags & elf.SHF_WRITE)
            if section is self.constants or section is self.eh_frame or section in self.arrays:
                is_variable = False
            lowest = self.end_of_constants.result if is_variable else self.start.result
            highest = self.end_of_code.result if is_code else end
            if not lowest <= section.address <= highest - section.size:
                message = f"fitlink.jit has no place for {show(section.name)} with its flags"
                raise error("unsupported", message)
            section.offset = section.address - self.start.result
        return loaded


@cython.cfunc
def _function(name: bytes, frame: Frame) -> OutputSection:
    """In a file, crti.o and crtn.o put these instructions round the fragments."""
    prologue, epilogue = [[Data(1, byte, "") for byte in bytes.fromhex(code)] for code in frame]
    fragments = _by_flags([Selector(name)], elf.SHF_ALLOC, 0)
    function = OutputSection(name, [*prologue, fragments, *epilogue])
    function.align = FUNCTION_ALIGNMENT
    return function


@cython.cfunc
def _by_flags(selectors: list[Selector], with_flags: int, without_flags: int) -> Rule:
    rule = Rule(selectors)
    rule.with_flags, rule.without_flags = with_flags, without_flags
    return rule
