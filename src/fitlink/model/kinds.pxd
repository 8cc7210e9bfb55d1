# The first rows of the section table, which stand for places that are not input sections.
cpdef enum:
    NOWHERE = 0             # of undefined and imported symbols
    ABSOLUTE = 1
    DISCARDED = 2           # every section that was dropped as its file was read
    FILE_HEADER = 3
    FIRST_SECTION = 4

# Section.state
cpdef enum:
    LIVE = 0x1
    KEPT = 0x2              # a root of garbage collection
    SCRIPT_DISCARDED = 0x4  # sent to /DISCARD/
    DIRECT_SYMBOLS = 0x8    # its relocations hold symbol ids, and not the file's own indexes
    SYNTHETIC = 0x10        # made by the linker, and left out if it stays empty
    UNWIND = 0x20           # .eh_frame
    MAPPED = 0x40           # its data are pages of a file, which may be given back
    ABSORBED = 0x80         # its contents were merged into another section
    HAS_ISLAND = 0x100      # the linker has put stubs beside it

# Symbol.state, in order of precedence
cpdef enum:
    UNSEEN = 0              # only a name so far
    UNDEFINED = 1
    IMPORTED = 2            # defined by a shared library
    COMMON = 3
    DEFINED = 4

# Symbol.flags: what resolution found
cpdef enum:
    REFERENCED = 0x1        # by an object, a script or an option
    REQUIRED = 0x2          # the same, and not weakly
    LIBRARY_KNOWS = 0x4     # a shared library defines it or refers to it
    LIBRARY_REQUIRES = 0x8
    SCRIPTED = 0x10         # a script gives it its value
    WRAPPED = 0x20
    MULTIPLY_DEFINED = 0x40  # its definition depends on which COMDAT groups are kept
    VERSIONED = 0x80        # its name has an @VERSION
    LOCALIZED = 0x100       # by a version script or --exclude-libs
    LISTED = 0x200          # by --dynamic-list or --export-dynamic-symbol
    EXPORTED = 0x400
    LIBRARY_DEFINES = 0x400000  # under any version
    FOLDED = 0x8000000      # its code was dropped for an identical copy, which it now names
    PREEMPTIBLE = 0x800     # the dynamic linker decides its address

# Symbol.flags: what relocations ask for
cpdef enum:
    NEEDS_GOT = 0x1000
    NEEDS_PLT = 0x2000
    NEEDS_TP_SLOT = 0x4000
    NEEDS_TLS_PAIR = 0x8000
    NEEDS_TLS_DESCRIPTOR = 0x10000
    NEEDS_COPY = 0x20000
    NEEDS_DYNAMIC_SYMBOL = 0x40000
    ADDRESS_IS_PLT = 0x80000
    OUT_OF_REACH = 0x100000  # loads of its address must stay in the GOT
    IN_DYNAMIC_TABLE = 0x200000
    ANY_NEED = 0xFF000

# Howto.subject: the value that a relocation starts from
cpdef enum:
    UNSUPPORTED = 0
    NOTHING = 1
    SYMBOL = 2
    CALLEE = 3              # the PLT entry if there is one, or else the symbol
    SYMBOL_SIZE = 4
    GOT_SLOT = 5
    GOT_BASE = 6
    PLT_SLOT = 7            # the word that the PLT entry jumps through
    PLT_NUMBER = 8
    AT_LOAD = 9             # zero: the dynamic linker applies the relocation
    TP_OFFSET = 10          # this and all below are for thread-local symbols
    DTP_OFFSET = 11
    TP_SLOT = 12
    TLS_PAIR = 13
    TLS_DESCRIPTOR = 14
    TLS_MODULE = 15

# Howto.origin: what is subtracted from it
cpdef enum:
    FROM_ZERO = 0
    FROM_PLACE = 1
    FROM_ALIGNED_PLACE = 2  # the place rounded down to 4
    FROM_PAGE = 3           # both ends rounded down to 4096
    FROM_GOT = 4
    FROM_GOT_PAGE = 5

# Howto.flags
cpdef enum:
    RELAXABLE = 0x1         # the target may swap it for another, in Relocator.relax_type
    PATCHED = 0x2           # the target takes part in writing it, in Relocator.patch
    BRANCH = 0x4            # a thunk may stand in for its destination
    PAGE_OFFSET = 0x8       # absolute, but the same wherever the image is loaded
    WHOLE = 0x10            # the field is all of its bytes
    PLAIN = 0x20            # its subject is the symbol or the callee, and the target takes no part
    REDIRECTABLE = 0x40     # RELAXABLE, but only against an IFUNC or a preemptible symbol

# What can be wrong with a relocation
cpdef enum:
    UNDEFINED_SYMBOL = 1
    DISCARDED_TARGET = 2
    UNKNOWN_TYPE = 3
    OUTSIDE_SECTION = 4
    OUT_OF_RANGE = 5
    MISALIGNED = 6
    NOT_POSITION_INDEPENDENT = 7
    TEXT_RELOCATION = 8
    TLS_MISMATCH = 9
    CANNOT_COPY = 10
    UNEXPECTED_CODE = 11

# What must be done to a word at load time
cpdef enum:
    DYN_RELATIVE = 0
    DYN_SYMBOL = 1
    DYN_GOT = 2
    DYN_COPY = 3
    DYN_TP_OFFSET = 4
    DYN_MODULE = 5
    DYN_DTP_OFFSET = 6
    DYN_DESCRIPTOR = 7
    DYN_JUMP_SLOT = 8
    DYN_INDIRECT = 9
    DYN_KINDS = 10
