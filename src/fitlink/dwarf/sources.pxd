from fitlink.dwarf.entries cimport EntryReaderRef
from fitlink.dwarf.line_program cimport LineProgram
from fitlink.native.types cimport Bytes, Index, u64

# Attributes (section 7.5.4) and operations (7.7.1)
cdef enum:
    AT_LOCATION = 0x02
    AT_STMT_LIST = 0x10
    AT_COMP_DIR = 0x1B
    AT_ABSTRACT_ORIGIN = 0x31
    AT_DECL_FILE = 0x3A
    OP_ADDR = 0x03
    OP_PLUS_UCONST = 0x23
    OP_ADDRX = 0xA1

cdef struct SourceRun:
    u64 start
    u64 end
    Index source        # its position in SourceFiles.paths

ctypedef SourceRun* SourceRunRef

cdef struct SourceRunVector:
    SourceRunRef data
    Index count, capacity

ctypedef SourceRunVector* SourceRunVectorRef

cdef struct Declaration:
    u64 offset
    u64 origin          # the offset of the entry that this one completes, or 0
    u64 address
    Bytes name
    Index source
    bint has_address

ctypedef Declaration* DeclarationRef

cdef struct DeclarationVector:
    DeclarationRef data
    Index count, capacity

cdef class SourceFiles(LineProgram):
    cdef readonly list paths
    cdef readonly list sequences_at_zero, variables_at_zero
    cdef SourceRunVector code, variables
    cdef DeclarationVector declarations
    cdef dict numbers
    cdef set seen
    cdef list sources
    cdef bytes unit_folder
    cdef SourceRun latest
    cdef bint in_sequence, from_zero

    cdef int read_unit(self, EntryReaderRef reader) except -1
    cdef int add_declaration(self, EntryReaderRef reader) except -1
    cdef int add_variables(self) except -1
    cdef DeclarationRef declaration_at(self, u64 offset) noexcept
    cdef Index source_of(self, u64 file) except? 0
    cdef int add_row(self, bint is_last) except -1
    cdef int add_run(self, SourceRunVectorRef runs, SourceRun run) except -1
    cdef int sort(self, SourceRunVectorRef runs) except -1
