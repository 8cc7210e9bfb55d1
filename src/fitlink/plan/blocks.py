"""The layout of a link that has a plan and no script: the default one, cut into blocks.

A block is a run of output sections that lie together, at an address that the plan chooses. Orphans
join the block of their kind, inside the range that start-up code copies or clears.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.model.statements import DOT, Assignment, OutputSection, Rule, Selector
from fitlink.plan.pins import takes_memory
from fitlink.script.default import default_layout, provide, section, take

if TYPE_CHECKING:
    from fitlink.model.handles import SymbolHandle
    from fitlink.model.statements import Statement
    from fitlink.targets.base import Target

TEXT, RODATA, DATA, BSS = ".text", ".rodata", ".data", ".bss"
VECTORS = b".vectors* .isr_vector* .vector_table* .intvec* .data.init.enter"
CODE_SECTIONS = (b".text", b".init", b".plt", b".fini")
# The sections of the default layout at which its contents change.
HEADS = {b".data": "data", b".sbss": "bss", b".bss": "bss", b".comment": "unloaded"}

DATA_LOAD, DATA_START, DATA_END = b"__data_load", b"__data_start", b"__data_end"
BSS_START, BSS_END = b"__bss_start", b"__bss_end"
# What start-up code calls these places: newlib, picolibc, CMSIS, STM32Cube and cortex-m-rt.
ALIASES = {
    DATA_LOAD: b"__data_source __data_load_start __etext _sidata __sidata".split(),
    DATA_START: b"__data_start__ _sdata __sdata".split(),
    DATA_END: b"__data_end__ _edata __edata".split(),
    BSS_START: b"__bss_start__ _sbss __sbss".split(),
    BSS_END: b"__bss_end__ _bss_end__ _ebss __ebss _end".split(),
}
HEAP_START, HEAP_END = (b"__heap_start", b"end", b"__end__"), (b"__heap_end", b"__HeapLimit")
STACK_LOW = (b"__stack_low", b"__StackLimit", b"_sp_start_value_DM_stack")
STACK_HIGH = (b"__stack_high", b"__stack", b"__stack_top", b"__StackTop", b"_estack")
OWN_NAMES = {DOT, b"__executable_start", *ALIASES, *HEAP_START}.union(*ALIASES.values())


@dataclass
class Block:
    """`head` sets its address. `room` is the buffer that the plan sets aside for it, if any."""

    name: str
    content: str
    homes: tuple[str, ...]
    room: str | None = None
    statements: list[Statement] = field(default_factory=list)
    head: Assignment = field(default_factory=lambda: Assignment(DOT, DOT))

    @property
    def is_fixed(self) -> bool:
        return self.content == "code" and not self.room


def single_section(name: str) -> OutputSection:
    family = name.encode()
    output = section(family, Rule([Selector(family), Selector(family + b".*")]))
    output.start = ("ALIGN", ("ALIGNOF", family))
    output.load_start = ("ADDR", family)
    output.is_apart = True
    return output


class BlockLayout:
    """A program's statements, by their contents. `orphans` are those that an earlier link found."""

    def __init__(self, target: Target, orphans: list[OutputSection]) -> None:
        self.word = target.word_size
        self.parts: dict[str, list[Statement]] = {
            content: [] for content in ("code", "rodata", "data", "bss", "unloaded")
        }
        self.named: dict[bytes, OutputSection] = {}
        stage = content = "rodata"
        for each in default_layout(
            target.options, 0, target.layout_extras(), target.has_rel_tables
        ):
            if isinstance(each, OutputSection):
                self.named[each.name] = each
                stage = HEADS.get(each.name, stage)
                content = "code" if each.name in CODE_SECTIONS else stage
            elif not isinstance(each, Assignment) or each.name in OWN_NAMES:
                continue
            self.parts[content].append(each)
        self._start_with_vectors()
        self._move_thread_data()
        self._mark_ends(self._add_orphans(orphans))
        if target.preset:
            # Some AI Engine loaders fill the tail of a segment with whatever follows in the file.
            self.named[b".bss"].forced_type = elf.SHT_PROGBITS
            self._mark_constructors()

    def _start_with_vectors(self) -> None:
        text = self.named[b".text"]
        self.parts["code"].sort(key=lambda each: each is not text)
        text.commands.insert(0, take(VECTORS, keep=True))

    def start_with(self, entry: SymbolHandle) -> None:
        """Put an entry point's section first, as found by an earlier link of the same inputs."""
        file = entry.section.file
        path = (
            b"%s:%s" % (_glob(file.path), _glob(file.member)) if file.member else _glob(file.path)
        )
        self.named[b".text"].commands.insert(0, Rule([Selector(_glob(entry.section.name))], path))

    def _move_thread_data(self) -> None:
        """The only thread uses the image itself, so that is writable and has its zeros stored."""
        data, zeros = self.named[b".tdata"], self.named[b".tbss"]
        self.parts["rodata"] = [each for each in self.parts["rodata"] if each not in (data, zeros)]
        data.commands += zeros.commands
        data.forced_type = elf.SHT_PROGBITS
        self.parts["data"] += [
            data,
            provide(b"__tls_base", ("ADDR", data.name)),
            provide(b"__arm32_tls_tcb_offset", ("MAX", 8, ("ALIGNOF", data.name))),
        ]

    def _add_orphans(self, orphans: list[OutputSection]) -> list[OutputSection]:
        """Give each orphan a statement. Those of zero-filled ones are returned, to join `.bss`."""
        zeros = []
        for orphan in orphans:
            output = section(orphan.name, Rule([Selector(_glob(orphan.name))]))
            if not orphan.stored:
                zeros.append(output)
            elif orphan.flags & elf.SHF_EXECINSTR:
                self.parts["code"].append(output)
            else:
                self.parts["data" if orphan.flags & elf.SHF_WRITE else "rodata"].append(output)
        return zeros

    def _mark_ends(self, more_zeros: list[OutputSection]) -> None:
        """Start-up code works in whole words."""
        to_word = ("ALIGN", self.word)
        self.parts["data"] += [Assignment(DOT, to_word), provide(DATA_END)]
        zeros = self.parts["bss"]
        after = zeros.index(self.named[b".bss"]) + 1
        zeros[after:after] = [*more_zeros, Assignment(DOT, to_word), provide(BSS_END)]
        zeros.insert(0, provide(BSS_START))
        if b".noinit" not in self.named:
            zeros.append(section(b".noinit", take(b".noinit .noinit.*")))
        self.parts["unloaded"][:0] = [
            *(provide(alias, name) for name, aliases in ALIASES.items() for alias in aliases),
            provide(b"__data_size", ("-", DATA_END, DATA_START)),
            provide(b"__bss_size", ("-", BSS_END, BSS_START)),
        ]

    def _mark_constructors(self) -> None:
        array = self.named[b".init_array"]
        starts = map(provide, (b"_ctors_start", b"_init_array_start"))
        ends = map(provide, (b"_ctors_end", b"_init_array_end", b"_dtors_start", b"_dtors_end"))
        array.commands = [*starts, *array.commands, *ends]

    def blocks(self, homes: Mapping[str, tuple[str, ...]], rooms: Mapping[str, str]) -> list[Block]:
        """What may lie in the same memories is one block, unless it has a room to itself."""
        code = Block(TEXT, "code", homes["code"])
        data = Block(DATA, "data", homes["data"])

        def joining(name: str, content: str, *others: Block) -> Block:
            alike = (each for each in others if each.homes == homes[content] and name not in rooms)
            return next(alike, Block(name, content, homes[content]))

        constants, zeros = joining(RODATA, "rodata", code, data), joining(BSS, "bss", data)
        data.statements.append(provide(DATA_START))
        by_content = {"code": code, "rodata": constants, "data": data, "bss": zeros}
        for content, block in by_content.items():
            block.statements += self.parts[content]
            block.room = rooms.get(block.name)
            for output in _outputs(self.parts[content]):
                output.load_start = ("ADDR", output.name)
                output.kind = "READONLY" if content == "rodata" else output.kind
        return list({block.name: block for block in by_content.values()}.values())

    def load_in_place(self) -> None:
        self.parts["unloaded"].insert(0, provide(DATA_LOAD, DATA_START))

    def load_after_code(self, code: Block, data: Block, alignment: int) -> None:
        """Store the data's image after the code, as aligned as the data, for start-up to copy."""
        code.statements += [Assignment(DOT, ("ALIGN", alignment)), provide(DATA_LOAD)]
        for output in _outputs(data.statements):
            if output not in self.parts["bss"]:
                output.load_start = ("+", DATA_LOAD, ("-", ("ADDR", output.name), DATA_START))


def _outputs(statements: list[Statement]) -> Iterator[OutputSection]:
    return (each for each in statements if isinstance(each, OutputSection))


def _glob(name: bytes) -> bytes:
    """A pattern for just this name, or for those that differ only where it is special."""
    return name.translate(bytes.maketrans(b"*[\\:", b"????"))


def contents_of(blocks: list[Block], statements: list[Statement]) -> dict[str, list[OutputSection]]:
    """The sections that each block has after a link."""
    names = {block.head: block.name for block in blocks}
    found: dict[str, list[OutputSection]] = {block.name: [] for block in blocks}
    current: list[OutputSection] = []
    for each in statements:
        if isinstance(each, Assignment) and each in names:
            current = found[names[each]]
        elif isinstance(each, OutputSection) and takes_memory(each):
            current.append(each)
    return found
