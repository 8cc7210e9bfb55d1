"""The section types, flags, symbols and properties that an object may have, and what is done.

Whatever is not in these tables is refused, except where the gABI says how to link it ("Rules for
Linking Unrecognized Sections"). A processor adds its own rows in its record in `targets.cpus`.
Notes need no table: a reader skips those whose owner it does not know, so they are passed on. Only
GNU's properties, build id and stack note speak to the linker.
"""

from fitlink.elf import constants as elf

SHT_GNU_SFRAME = 0x6FFFFFF4
PT_GNU_SFRAME = 0x6474E554

# The ranges of section types whose contents may be put end to end, and relocated. The symbol table,
# relocations, groups, attributes and .llvm_addrsig are not contents, and are read by their passes.
SECTION_TYPES = (
    (elf.SHT_PROGBITS, elf.SHT_PROGBITS),
    (elf.SHT_STRTAB, elf.SHT_STRTAB),  # .stabstr
    (elf.SHT_HASH, elf.SHT_HASH),  # gas gives it to any section that is named .hash.
    (elf.SHT_NOTE, elf.SHT_NOBITS),
    (elf.SHT_INIT_ARRAY, elf.SHT_PREINIT_ARRAY),
    # An operating system's, LLVM's among them. GNU's own, above these, each have a structure.
    (0x6000_0000, SHT_GNU_SFRAME - 1),
)
FIRST_USER_TYPE = 0x8000_0000  # From here on, a type is passed on if its section is not loaded.

SECTION_FLAGS = (
    elf.SHF_WRITE
    | elf.SHF_ALLOC
    | elf.SHF_EXECINSTR
    | elf.SHF_MERGE
    | elf.SHF_STRINGS
    | elf.SHF_LINK_ORDER
    | elf.SHF_GROUP
    | elf.SHF_TLS
    | elf.SHF_COMPRESSED
    | elf.SHF_GNU_RETAIN
    | 1 << elf.SHF_EXCLUDE_BIT
)
# These are removed: an operating system's, but for SHF_GNU_RETAIN and for SHF_GNU_MBIND, which
# needs a segment of its own.
REMOVED_FLAGS = 0x0ED0_0000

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

# Ranges of GNU properties, with how they are merged:
#   and      the bits that all objects have         largest  the largest word
#   or       the bits that any object has           marker   no value; kept if any object has it
#   or-and   the same, if all have the property
PROPERTIES = (
    (1, 1, "largest"),  # STACK_SIZE
    (2, 2, "marker"),  # NO_COPY_ON_PROTECTED
    (0xB000_0000, 0xB000_7FFF, "and"),
    (0xB000_8000, 0xB000_FFFF, "or"),
)
