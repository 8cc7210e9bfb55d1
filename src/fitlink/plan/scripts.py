"""A layout for other linkers: a script for GNU ld or lld, one for Peano's lld, and Chess's BCF.

Assigning a symbol reserves nothing, so each of these also says which bytes the linker may use.
"""

import re
from collections.abc import Iterator

from fitlink.placement.aie import BANK_SECTION, PROGRAM_BYTES
from fitlink.placement.free import free_runs, largest_run, taken
from fitlink.plan.views import CoreView

NOTICE = "Written by fitlink place."
IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# A script's keywords are in capitals, and GNU ld reads `bad` or `ffh` as a number.
MISREAD = re.compile(r"[A-Z][A-Z_]{2,}|[0-9A-Fa-f]+[HhXxBbOoDd]|l|o|len|org")
DATA_SECTION = ".data"
CORE_ADDRESS_SPACE = 1 << 20

PEANO_SECTIONS = """\
  .text : {
    *crt0.o(.text .text.*)
    *(.text .text.*)
  } > program
  .data : {
    PROVIDE(_ctors_start = .);
    PROVIDE(_init_array_start = .);
    KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*)))
    KEEP(*(.init_array))
    PROVIDE(_ctors_end = .);
    PROVIDE(_init_array_end = .);
    PROVIDE(_dtors_start = .);
    PROVIDE(_dtors_end = .);
    *(.data .data.* .rodata .rodata.*)
    /* Here the zeros are stored. The loader does not clear the end of a segment. */
    *(.bss .bss.* COMMON)
  } > data"""
# mlir-aie links with --orphan-handling=error, for which lld wants even its own tables named.
UNLOADED = """
    .comment .symtab .strtab .shstrtab .debug_abbrev .debug_addr .debug_aranges .debug_frame
    .debug_info .debug_line .debug_line_str .debug_loc .debug_loclists .debug_macinfo .debug_macro
    .debug_names .debug_pubnames .debug_pubtypes .debug_ranges .debug_rnglists .debug_str
    .debug_str_offsets .debug_types
"""


def spell(view: CoreView, name: str) -> str:
    if IDENTIFIER.fullmatch(name) and not MISREAD.fullmatch(name):
        return name
    if '"' in name or name == ".":
        raise view.refusal(f"a linker script cannot spell the name {name}")
    return f'"{name}"'


def core_function(view: CoreView, core: str) -> str | None:
    tile = view.plan.memory[core].tile
    return f"core_{tile[0]}_{tile[1]}" if tile and min(tile) >= 0 else None


def own_stack(view: CoreView) -> tuple[int, int]:
    if stack := view.stack():
        return stack
    raise view.refusal(f"{view.core} has no stack", "add [stack], or a buffer with stack = true")


def linker_script(view: CoreView) -> str:
    lines = [f"/* {NOTICE} */"]
    symbols = view.symbols()
    if view.core:
        lines += peano_layout(view, view.core)
    else:
        symbols = {**dict(free_symbols(view)), **symbols}
    lines += (f"{spell(view, name)} = {value:#x};" for name, value in symbols.items())
    return "\n".join(lines) + "\n"


def free_symbols(view: CoreView) -> Iterator[tuple[str, int]]:
    """The ends of the largest free run in each memory, and of the room for each section."""
    for name, region in view.regions.items():
        if region.size is not None:
            run = largest_run(taken(view.layout, name), region.origin, region.origin + region.size)
            yield from zip((f"__{name}_free_start", f"__{name}_free_end"), run, strict=True)
    for name, buffer in view.plan.buffer.items():
        if buffer.section:
            yield from zip((f"__{name}_start", f"__{name}_end"), view.extent(name), strict=True)


def data_rooms(view: CoreView, core: str) -> dict[str, tuple[int, int]]:
    """Where each kind of data goes: the room set aside for it, or else the largest run left."""
    region = view.regions[core]
    size = region.size or 0
    used, rooms = taken(view.layout, core), view.sections()
    for name in rooms:
        if name != DATA_SECTION and not BANK_SECTION.fullmatch(name):
            raise view.refusal(f"section {name} is neither {DATA_SECTION} nor .aie.bankN")
    used.append(
        rooms.setdefault(DATA_SECTION, largest_run(used, region.origin, region.origin + size))
    )
    width = size // region.banks
    for bank in range(region.banks):
        start = region.origin + bank * width
        rooms.setdefault(f".aie.bank{bank}", largest_run(used, start, start + width))
    return rooms


def peano_layout(view: CoreView, core: str) -> Iterator[str]:
    own_stack(view)
    rooms = data_rooms(view, core)
    yield "MEMORY {"
    yield f"  program (RX) : ORIGIN = 0, LENGTH = {PROGRAM_BYTES:#x}"
    for section, (start, end) in sorted(rooms.items(), reverse=True):
        name = section.rpartition(".")[2]
        yield f"  {name} (!RX) : ORIGIN = {start:#x}, LENGTH = {end - start:#x}"
    yield from ("}", "ENTRY(__start)", "SECTIONS {", PEANO_SECTIONS)
    for section in sorted(rooms.keys() - {DATA_SECTION}):
        yield f"  {section} : {{ *({section} {section}.*) }} > {section.rpartition('.')[2]}"
    yield "  .stack_sizes 0 (INFO) : { *(.stack_sizes) }"
    yield from (f"  {name} 0 : {{ *({name}) }}" for name in UNLOADED.split())
    yield "}"
    if function := core_function(view, core):
        yield f"PROVIDE(main = {function});"


def bcf_file(view: CoreView) -> str:
    if view.core is None:
        raise view.refusal("a BCF file is for an AI Engine core, and no memory has such a preset")
    region, (low, high) = view.regions[view.core], own_stack(view)
    function = core_function(view, view.core)
    lines = [f"// {NOTICE}", "_entry_point _main_init", "_symbol _main_init 0"]
    if function:
        lines += f"_symbol {function} _after _main_init", f"_resolve _main {function}"
    lines.append(f"_stack DM_stack {low:#x} {high - low:#x}")
    for item, value in view.buffers():
        if not IDENTIFIER.fullmatch(item.name):
            raise view.refusal(f"a BCF file cannot spell the name {item.name}")
        lines += f"_symbol {item.name} {value:#x} {item.size:#x}", f"_extern {item.name}"
    # All is reserved but the stack, the room for sections, and what is free in the core's own tile.
    end = region.origin + (region.size or 0)
    free = free_runs(taken(view.layout, view.core), region.origin, end)
    reserved = free_runs([(low, high), *view.sections().values(), *free], 0, CORE_ADDRESS_SPACE)
    lines += (f"_reserved DMb {start:#x} {stop - start:#x}" for start, stop in reserved)
    return "\n".join(lines) + "\n"
