from fitlink.native.types cimport Index, u8, u64

cdef extern from "<unistd.h>" nogil:
    ssize_t pwrite(int descriptor, const void* data, size_t size, long offset)

cdef extern from "<fcntl.h>" nogil:
    int fallocate(int descriptor, int mode, long offset, long size)

# A stretch of the file that one thread builds and writes in one go.
cdef struct Chunk:
    u64 offset
    u64 address
    u64 size
    void* stream        # if it is a part of one, which `first` then numbers
    Index first         # its sections, in Writer.sections
    Index count
    Index first_relocation  # those of a slice
    Index relocation_end
    u8 gap              # the byte between them
    bint is_slice       # of one large section
    bint may_be_hole

ctypedef Chunk* ChunkRef
