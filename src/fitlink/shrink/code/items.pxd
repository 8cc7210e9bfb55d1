cimport cython

from fitlink.native.types cimport Index, i64, u32

# Item.kind
cdef enum:
    PLAIN = 0
    BRANCH = 1          # to its target, or on to the next item
    JUMP = 2
    CALL = 3
    RETURN = 4
    INDIRECT = 5        # a jump to an address in a register
    TABLE_JUMP = 6      # through the table of distances that follows it
    STOP = 7
    LOAD = 8            # of the constant that is its target
    ADDRESS = 9         # takes the address of its target
    PADDING = 10
    LITERAL = 11        # a constant that is only loaded; this and all below are data
    TABLE = 12
    DATA = 13

# Item.flags: what its encoding says
cdef enum:
    FIXED = 0x1         # it stays in its function, and in its place there
    EXCLUSIVE = 0x2     # part of an atomic sequence
    OWN_ADDRESS = 0x4   # its effect depends on where it is
    TRAPS = 0x8         # it may never come back
    SIGNED = 0x10       # of its table's entries
    LOADS = 0x20        # from memory
    STORES = 0x40
    SETS_FRAME = 0x80   # it computes the frame pointer from the stack pointer

# Item.flags: what its surroundings say
cdef enum:
    CONDITIONAL = 0x100 # in an `it` block
    ENTRY = 0x200       # a function, or a name that other objects may use, starts here
    ADDRESSED = 0x400   # something holds its address
    ENTERED = 0x800     # another section branches to it
    LABEL = 0x1000      # a shared run of instructions may begin with it, but not pass over it
    ALIGNED = 0x2000    # its address modulo 4 must not change
    SAVING = 0x4000     # the link register is stored, but unwinders may not know that yet
    IN_LOOP = 0x8000
    REACHED = 0x10000
    REMOVED = 0x20000
    NEW = 0x40000       # a branch that the linker made

@cython.final
cdef class Form:
    cdef bytes code
    cdef Index relocation
    cdef i64 field

@cython.final
cdef class Shape:
    cdef bytes code
    cdef tuple forms
    cdef int kind
    cdef u32 flags, reads, kills, writes, saves
    cdef i64 distance, width, covers

cdef class Code

@cython.final
cdef class Item:
    cdef Code home, callee
    cdef Item target
    cdef Shape shape
    cdef bytes code
    cdef tuple rows, forms
    cdef list cases
    cdef str cause
    cdef Index form
    cdef int kind
    cdef u32 flags, busy
    cdef i64 offset, length, inner, size, slack, filler, cost, first_cost, token, users
    cdef i64 position, new_offset

    cdef Item copy(self, Code home)
    cdef int remove(self, str cause) except -1
    cdef int take_form(self, Index form) except -1

@cython.final
cdef class Code:
    cdef readonly Index section, file
    cdef readonly i64 size, alignment, group
    cdef readonly list items
    cdef readonly str obstacle, helper_of
    cdef list by_offset, neighbours, functions, mappings
    cdef Index anchor
    cdef readonly u32 reserved
    cdef u32 busy_labels, section_flags
    cdef bint is_open_ended, is_indexed, has_short_forms

    cdef Item at(self, i64 offset)
    cpdef leave(self, str obstacle)


cdef inline bint is_data(Item item) noexcept:
    return item.kind >= LITERAL

cdef inline bint is_exit(Item item) noexcept:
    return item.kind in (JUMP, RETURN, INDIRECT, TABLE_JUMP, STOP) and not item.flags & CONDITIONAL

# Whoever holds a function's address may rely on the alignment that it was given.
cdef inline bint is_named_entry(Item item) noexcept:
    return item.flags & ENTRY and item.flags & ADDRESSED and not item.offset & 3

# For an item that must have one, such as a load or a branch that the linker made.
cdef inline Item target_of(Item item):
    return <Item?>item.target
