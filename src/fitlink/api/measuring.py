"""Code for a device whose memory the caller hands out: measure it, then link it into that room.

Sizes depend on addresses, through alignment, veneers and relaxation, so `measure` is a real link.
These functions replace the four that microTVM ran binutils for.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from itertools import pairwise

from fitlink.api.linking import Linked, link
from fitlink.diagnostics import demangle, error, suggest
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_named
from fitlink.parameters import Buffer, Path, checked

STACK_POINTER = "_utvm_stack_pointer_init"
# Whatever is loaded goes into one of these four, by its flags if not by its name. Small data lie
# at the end of data and the start of bss, where one global pointer reaches both.
CONTENTS = {
    "text": """
        *(.text .text.*)
        INPUT_SECTION_FLAGS(SHF_ALLOC & SHF_EXECINSTR) *(*)""",
    "rodata": """
        *(.rodata .rodata.*)
        INPUT_SECTION_FLAGS(SHF_ALLOC & !SHF_WRITE) *(*)""",
    "data": """
        *(.data .data.*)
        PROVIDE_HIDDEN(__init_array_start = ALIGN(WORD));
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*))) KEEP(*(.init_array))
        PROVIDE_HIDDEN(__init_array_end = ALIGN(WORD));
        PROVIDE(__global_pointer$ = . + 0x800);
        *(.sdata .sdata.*)
        INPUT_SECTION_FLAGS(SHF_ALLOC) *(*)""",
    "bss": """
        *(.sbss .sbss.* .scommon)
        *(.bss .bss.* .lbss .lbss.* COMMON)""",
}
# Only a loader or an unwinder would find these, and such a device has neither.
UNUSED = "/DISCARD/ : { *(.eh_frame .sframe .ARM.exidx* .ARM.extab* .note.*) }"


@checked
def measure(
    inputs: Iterable[Path | Buffer],
    *,
    at: Mapping[str, int] | None = None,
    stack_end: int | None = None,
    args: Iterable[Path] = (),
) -> dict[str, int]:
    """The bytes that text, rodata, data and bss need, each from its address, in whole words.

        sizes = fitlink.measure([object_bytes], at={"text": 0x20000000})

    One that has no address in `at` follows the one before it, and text starts at 0.
    """
    program = Program(inputs, stack_end, args)
    linked = program.link(program.by_section("at", at), {})
    return {name: _section(linked, name)[1] for name in CONTENTS}


@checked
def link_at(
    inputs: Iterable[Path | Buffer],
    *,
    at: Mapping[str, int] | None = None,
    room: Mapping[str, int] | None = None,
    stack_end: int | None = None,
    args: Iterable[Path] = (),
) -> Linked:
    """Link as `measure` does. It is an error to outgrow `room`, or to reach the next address.

        linked = fitlink.link_at([object_bytes], at={"text": 0x20000000}, room={"text": 4096})

    With `stack_end`, `_utvm_stack_pointer_init` is one word below it.
    """
    program = Program(inputs, stack_end, args)
    starts, limits = program.by_section("at", at), program.by_section("room", room)
    if len(starts) < len(CONTENTS):
        packed = program.link(starts, {})
        starts = {name: _section(packed, name)[0] for name in CONTENTS}
    order = sorted(CONTENTS, key=lambda name: (starts[name], limits.get(name) != 0))
    ends = [*(starts[name] for name in order), program.address_space - 1]
    for name, (start, end) in zip(order, pairwise(ends), strict=True):
        limits[name] = min(end - start, limits.get(name, end))
    return program.link(starts, limits)


@checked
def read_section(image: Path | Buffer, name: str) -> bytes:
    """The bytes of a linked file's section, with or without its dot. Zeroed data has none.

    code = fitlink.read_section("app.elf", "text")
    """
    file = Image(load_named(image)[0])
    section = file.section(os.fsencode(name)) or file.section(os.fsencode(f".{name}"))
    return bytes(file.contents(section)) if section and section.size else b""


@checked
def symbol_map(image: Path | Buffer) -> dict[str, int]:
    """The address of each symbol of a linked file, by its demangled name. Globals hide locals.

    address = fitlink.symbol_map("app.elf")["main"]
    """
    symbols = Linked(load_named(image)[0], [], "").symbols.values()
    # A name that starts with $ only marks where code or data begins.
    named = (each for each in symbols if each.name and not each.name.startswith(b"$"))
    return {demangle(each.name): each.address for each in named}


class Program:
    """The inputs and options of a link, which may be made several times, at other addresses."""

    def __init__(
        self, inputs: Iterable[Path | Buffer], stack_end: int | None, args: Iterable[Path]
    ) -> None:
        self.inputs = list(inputs)
        self.args = list(args)
        heads = (bytes(load_named(each)[0][:5]) for each in self.inputs)
        head = next((head for head in heads if head[:-1] == MAGIC), None)
        if head is None:
            raise error("no-input", "none of the inputs is an ELF object")
        self.word = 4 if head[-1] == elf.ELFCLASS32 else 8
        self.address_space = 1 << 8 * self.word
        if stack_end is not None:
            self._check("stack_end", stack_end, self.word)
            self.args.append(f"--defsym={STACK_POINTER}={int(stack_end) - self.word}")

    def by_section(self, argument: str, numbers: Mapping[str, int] | None) -> dict[str, int]:
        """The numbers of an argument, once they and the names of their sections are checked."""
        for name, number in (numbers or {}).items():
            if name not in CONTENTS:
                message = f"{argument} has {name!r}, but the sections are {', '.join(CONTENTS)}"
                raise error("bad-option", message, notes=suggest(str(name), CONTENTS))
            self._check(f"{argument}[{name!r}]", number, 0)
        return {name: int(number) for name, number in (numbers or {}).items()}

    def _check(self, what: str, number: int, least: int) -> None:
        if not hasattr(number, "__index__") or not least <= number < self.address_space:
            wanted = f"an integer from {least} to {self.address_space - 1:#x}"
            raise error("bad-option", f"{what} is {number!r}, and not {wanted}")

    def link(self, starts: dict[str, int], limits: dict[str, int]) -> Linked:
        """Without `limits`, sections may overlap: it is their sizes that are wanted."""
        args = ["--no-check-sections", "--no-stack-check", *self.args]
        linked = link(self.inputs, args=args, script=self._script(starts, limits).encode())
        if any(section.flags & elf.SHF_TLS for section in linked.sections.values()):
            raise error("unsupported", "thread-local data have no place among the four sections")
        return linked

    def _script(self, starts: dict[str, int], limits: dict[str, int]) -> str:
        regions = [f"{name} : o = {starts[name]}, l = {limit}" for name, limit in limits.items()]
        sections = []
        following = "0"
        for name, contents in CONTENTS.items():
            start, region = f"ADDR(.{name})", f" > {name}" if limits else ""
            sections.append(
                f".{name} ({starts.get(name, following)}) : {{ {contents}\n"
                f". = {start} + ALIGN(ABSOLUTE(.) - ABSOLUTE({start}), WORD); }}{region}"
            )
            following = f"{start} + SIZEOF(.{name})"
        # What overwrites is matched first, so that data's last rule leaves bss its own.
        lines = [
            *("MEMORY {", *regions, "}"),
            *("SECTIONS {", UNUSED, *sections[:-1], ".bss : { } }"),
            *("OVERWRITE_SECTIONS {", sections[-1], "}"),
        ]
        return "\n".join(lines).replace("WORD", str(self.word))


def _section(linked: Linked, name: str) -> tuple[int, int]:
    header = linked.sections[f".{name}"]
    return header.address, header.size
