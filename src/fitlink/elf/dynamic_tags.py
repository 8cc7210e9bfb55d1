"""The dynamic tags and flags that an input library may have (gABI, "Dynamic Section").

A link acts on those in `READ`. The others tell the loader how to map, relocate or start that one
library, and so ask nothing of the files that use it. A value that is neither here nor in the CPU's
record is refused.
"""

from fitlink.elf import constants as elf

DT_AUDIT = 0x6FFFFEFC
DT_DEPAUDIT = 0x6FFFFEFB
DF_1_LOADFLTR = 0x10
DF_1_GLOBAUDIT = 0x1000000

READ = (elf.DT_NEEDED, elf.DT_SONAME, elf.DT_RPATH, elf.DT_RUNPATH, DT_AUDIT)

FOR_THE_LOADER = {
    *range(elf.DT_PLTRELSZ, elf.DT_SONAME),  # Its tables, DT_INIT and DT_FINI.
    *range(elf.DT_SYMBOLIC, elf.DT_RUNPATH),  # Its own binding, relocations and constructors.
    *range(elf.DT_PREINIT_ARRAY, 40),  # To DT_RELRENT, DT_CREL and DT_SYMTABSZ.
    *range(0x6000000F, 0x60000013),  # Android's packed relocations,
    *(0x6FFFE000, 0x6FFFE001, 0x6FFFE003, 0x6FFFE005),  # and its DT_RELR.
    *range(0x6FFFFDF4, 0x6FFFFE00),  # DT_GNU_FLAGS_1 to DT_SYMINENT: prelinking, and sizes.
    *range(elf.DT_GNU_HASH, DT_AUDIT),  # To DT_DEPAUDIT: lazy TLS descriptors, and prelinking.
    *range(DT_AUDIT + 1, 0x6FFFFF00),  # DT_PLTPAD, DT_MOVETAB and DT_SYMINFO.
    *(elf.DT_VERSYM, elf.DT_RELACOUNT, elf.DT_RELCOUNT),
    *range(elf.DT_VERDEF, elf.DT_VERNEEDNUM + 1),
    *(elf.DT_AUXILIARY, elf.DT_FILTER),  # A filter's own symbols are its interface.
}

# The bits of each word of flags. All are for the loader but DF_1_PIE, which marks an executable.
FLAGS = {
    elf.DT_FLAGS: 0x1F,  # DF_ORIGIN to DF_STATIC_TLS
    elf.DT_FLAGS_1: 0x7FFFFFFF,  # DF_1_NOW to DF_1_NOCOMMON
}
