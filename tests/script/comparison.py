"""Linking an example with fitlink and with GNU ld, and saying how the results differ."""

import subprocess
from pathlib import Path

from linking import Elf, write
from support import need

import fitlink

PREFIXES = {"arm": "arm-none-eabi-", "x86-64": ""}
SHF_ALLOC, SHF_EXECINSTR = 2, 4
ROM = ".globl in_rom\n.long 0\nin_rom: .long 0\n"
NO_OP = 0x90  # Between pieces of x86-64 code, where GNU ld puts longer no-ops.


def tool(example, name, *arguments, **options):
    command = [need(PREFIXES[example.machine] + name), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def build(example):
    """Make the example's files in the current folder, unless the last had the same objects."""
    for name, text in example.scripts.items():
        write(name, text)
    stamp, sources = Path("sources"), repr((example.machine, example.sources))
    if stamp.exists() and stamp.read_text() == sources:
        return
    for name, text in {**example.sources, "rom.o": ROM}.items():
        tool(example, "as", "-o", name, input=text, check=True)
    Path("libx.a").unlink(missing_ok=True)
    tool(example, "ar", "rcs", "libx.a", "m.o", "n.o", check=True)
    if "libc.o" in example.sources:
        Path("scripts/libc.a").unlink(missing_ok=True)
        tool(example, "ar", "rcs", "scripts/libc.a", "libc.o", check=True)
    write("rom.ld", "SECTIONS { .text 0x7000 : { *(.text) } }")
    tool(example, "ld", "-Trom.ld", "rom.o", "-o", "rom.elf", check=True)
    stamp.write_text(sources)


def sections_of(elf):
    """Each loaded section: its name, address, size, load address and the bytes found there."""
    loads = elf.segments_of("PT_LOAD")
    rows = []
    for section in elf.file.iter_sections():
        if not section["sh_flags"] & SHF_ALLOC or not section["sh_size"]:
            continue
        place = data = None
        for segment in loads if section["sh_type"] != "SHT_NOBITS" else ():
            inside = section["sh_offset"] - segment["p_offset"]
            if 0 <= inside <= segment["p_filesz"] - section["sh_size"]:
                place = segment["p_paddr"] + inside
                data = segment.data()[inside : inside + section["sh_size"]]
        rows.append((section.name, section["sh_addr"], section["sh_size"], place, data))
    return rows


def symbols_of(elf):
    return {
        name: symbol["st_value"]
        for name, symbol in elf.symbols.items()
        if symbol["st_info"]["type"] not in ("STT_FILE", "STT_SECTION")
        and symbol["st_shndx"] != "SHN_UNDEF"
        and not name.startswith(("$", "_TLS_MODULE_BASE_"))
    }


def differences(ours, theirs, *, no_ops=False):
    """Compare the order, addresses and bytes of loaded sections, and the values of symbols."""
    found = []
    our_rows, their_rows = (sorted(sections_of(each), key=_by_address) for each in (ours, theirs))
    if [row[0] for row in our_rows] != [row[0] for row in their_rows]:
        names = [" ".join(row[0] for row in rows) for rows in (our_rows, their_rows)]
        return [f"the sections are {names[0]}, not {names[1]}"]
    for our, their in zip(our_rows, their_rows, strict=True):
        if our[:4] != their[:4]:
            found.append(f"{_describe(our)}, not {_describe(their)}")
        elif our[4] != their[4]:
            pairs = enumerate(zip(our[4], their[4], strict=True))
            wrong = [at for at, (a, b) in pairs if a != b and not (no_ops and a == NO_OP)]
            found += [f"{our[0]} differs at offset {at}" for at in wrong[:1]]
    our_symbols, their_symbols = symbols_of(ours), symbols_of(theirs)
    for name in sorted(our_symbols.keys() | their_symbols.keys()):
        our, their = our_symbols.get(name), their_symbols.get(name)
        if our != their:
            found.append(f"{name} is {_number(our)}, not {_number(their)}")
    return found


def _by_address(row):
    return row[1], row[0], row[2]


def _describe(row):
    return f"{row[0]} at {row[1]:#x}, {row[2]} bytes, loaded at {_number(row[3])}"


def _number(value):
    return "absent" if value is None else hex(value)


def compare(example):
    """How fitlink differs from GNU ld on a built example, or None if GNU ld does not accept it."""
    result = tool(example, "ld", *example.arguments, "-o", "gnu.elf")
    if result.returncode or "adjusted to" in result.stderr:  # It could not honour a load address.
        return None
    theirs = Elf("gnu.elf")
    if not theirs.segments or "_start" not in theirs.symbols or ".text" not in theirs.sections:
        return None  # After some INSERT commands, it loses sections.
    try:
        linked = fitlink.link(args=[*example.arguments, "--no-stack-check"])
    except fitlink.LinkError as failure:
        return [str(failure)]
    return differences(Elf(linked.image), theirs, no_ops=example.machine == "x86-64")
