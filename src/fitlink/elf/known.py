"""The section types, flags, symbols and properties that an object may have, and what is done.

Whatever is not in these tables is refused, except where the gABI says how to link it ("Rules for
Linking Unrecognized Sections"). Each table has rows for every processor, under ALL, and further
rows by `e_machine`. Notes need no table: a reader skips those whose owner it does not know, so they
are passed on. Only GNU's properties, build id and stack note speak to the linker.
"""

from fitlink.elf import constants as elf

ALL = 0
SHT_GNU_SFRAME = 0x6FFFFFF4
PT_GNU_SFRAME = 0x6474E554

# The ranges of section types whose contents may be put end to end, and relocated. The symbol table,
# relocations, groups, attributes and .llvm_addrsig are not contents, and are read by their passes.
SECTION_TYPES = {
    ALL: [
        (elf.SHT_PROGBITS, elf.SHT_PROGBITS),
        (elf.SHT_STRTAB, elf.SHT_STRTAB),  # .stabstr
        (elf.SHT_HASH, elf.SHT_HASH),  # gas gives it to any section that is named .hash.
        (elf.SHT_NOTE, elf.SHT_NOBITS),
        (elf.SHT_INIT_ARRAY, elf.SHT_PREINIT_ARRAY),
        # An operating system's, LLVM's among them. GNU's own, above these, each have a structure.
        (0x6000_0000, SHT_GNU_SFRAME - 1),
    ],
    elf.EM_X86_64: [(elf.SHT_X86_64_UNWIND, elf.SHT_X86_64_UNWIND)],
    elf.EM_ARM: [(elf.SHT_ARM_EXIDX, elf.SHT_ARM_EXIDX)],
}
FIRST_USER_TYPE = 0x8000_0000  # From here on, a type is passed on if its section is not loaded.

SECTION_FLAGS = {
    ALL: elf.SHF_WRITE
    | elf.SHF_ALLOC
    | elf.SHF_EXECINSTR
    | elf.SHF_MERGE
    | elf.SHF_STRINGS
    | elf.SHF_LINK_ORDER
    | elf.SHF_GROUP
    | elf.SHF_TLS
    | elf.SHF_COMPRESSED
    | elf.SHF_GNU_RETAIN
    | 1 << elf.SHF_EXCLUDE_BIT,
    elf.EM_X86_64: elf.SHF_X86_64_LARGE,
    elf.EM_ARM: elf.SHF_ARM_PURECODE,
    elf.EM_AARCH64: elf.SHF_ARM_PURECODE,
}
# These are removed: an operating system's, but for SHF_GNU_RETAIN and for SHF_GNU_MBIND, which
# needs a segment of its own. So is the hint that Arm's own assembler calls SHF_ENTRYSECT.
REMOVED_FLAGS = {ALL: 0x0ED0_0000, elf.EM_ARM: 0x1000_0000}

_ANY_SYMBOL = (
    elf.STT_NOTYPE,
    elf.STT_OBJECT,
    elf.STT_FUNC,
    elf.STT_COMMON,
    elf.STT_TLS,
    elf.STT_GNU_IFUNC,
)
SYMBOL_TYPES = {  # By binding.
    elf.STB_LOCAL: (*_ANY_SYMBOL, elf.STT_SECTION, elf.STT_FILE),
    elf.STB_GLOBAL: _ANY_SYMBOL,
    elf.STB_WEAK: _ANY_SYMBOL,
    elf.STB_GNU_UNIQUE: _ANY_SYMBOL,
}
# The bits of st_other. The top one marks a function with a calling convention of its own.
SYMBOL_MARKS = {ALL: elf.STV_MASK, elf.EM_AARCH64: 0x80, elf.EM_RISCV: 0x80}

# Ranges of GNU properties, with how they are merged:
#   and      the bits that all objects have         largest  the largest word
#   or       the bits that any object has           marker   no value; kept if any object has it
#   or-and   the same, if all have the property
PROPERTIES = {
    ALL: [
        (1, 1, "largest"),  # STACK_SIZE
        (2, 2, "marker"),  # NO_COPY_ON_PROTECTED
        (0xB000_0000, 0xB000_7FFF, "and"),
        (0xB000_8000, 0xB000_FFFF, "or"),
    ],
    elf.EM_X86_64: [
        (0xC000_0000, 0xC000_0000, "or-and"),  # ISA_1_USED and ISA_1_NEEDED of binutils 2.31
        (0xC000_0001, 0xC000_0001, "or"),
        (0xC000_0002, 0xC000_7FFF, "and"),
        (0xC000_8000, 0xC000_FFFF, "or"),
        (0xC001_0000, 0xC001_7FFF, "or-and"),
    ],
    elf.EM_AARCH64: [(0xC000_0000, 0xC000_0000, "and")],
    elf.EM_RISCV: [(0xC000_0000, 0xC000_0000, "and")],
}

SFRAME_ABIS = {elf.EM_AARCH64: 2, elf.EM_X86_64: 3}
