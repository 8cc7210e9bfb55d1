from fitlink.native.memory cimport Arena, Vector
from fitlink.native.types cimport Index, Indices, i64
from fitlink.placement.table cimport PieceTable

# What is known about one piece.
cdef struct State:
    i64 low  # It starts here or higher; exactly here, once it is placed.
    i64 room
    i64 last  # The highest start allowed.
    i64 root_low  # `low` before any decision.
    i64 blamed  # While a failure is explained: the value of `low` that it depends on, or 0.
    i64 priority
    i64 visit
    bint placed
    bint listed  # Whether it is in `blamed_pieces`.
    Index wait  # One more than the position of its `Wait`, or 0.
    Index watcher  # One more than the position of the first `Nogood` that watches it, or 0.
    Index neighbour_count
    Indices neighbours

cdef struct Slice:
    i64 floor  # The lowest `low` of its unplaced members.
    i64 slack  # The bytes that may still be wasted above the floor.
    i64 reserve  # The slack held back for its unplaced members, in 1024ths of their bytes.
    i64 activity  # How often it has overflowed, with recent failures counting most.
    Index on_floor
    bint stale
    Index member_count
    Indices members  # Those that must end lowest come first.

# "This piece starts at `low` or higher."
cdef struct Fact:
    Index piece
    i64 low

# Facts that cannot all hold. `watched` is the one among them that was last seen not to.
cdef struct Nogood:
    i64 watched
    Index next
    Index first_fact
    Index end_fact

# A piece lies above at least one of some others, for as long as some facts hold.
cdef struct Wait:
    Index first_support
    Index end_support
    Index first_fact
    Index end_fact

cdef struct Change:
    int kind
    Index piece
    i64 before

cdef enum:
    PUSHED  # `low` rose, because a neighbour was placed under it.
    LIFTED  # `low` rose, because of its `Wait`.
    PLACED
    WAITING
    RELEASED

ctypedef State* States
ctypedef Slice* Slices
ctypedef Fact* Facts
ctypedef Nogood* Nogoods
ctypedef Wait* Waits
ctypedef Change* Changes

cdef struct FactVector:
    Facts data
    Index count, capacity

ctypedef FactVector* FactVectorRef

cdef struct NogoodVector:
    Nogoods data
    Index count, capacity

cdef struct WaitVector:
    Waits data
    Index count, capacity

cdef struct ChangeVector:
    Changes data
    Index count, capacity

cdef class StartBounds:
    cdef PieceTable table
    cdef Arena arena
    cdef States states
    cdef Slices slices
    cdef Index unplaced
    cdef Index checked
    cdef Index first_stale
    cdef Index end_stale
    cdef i64 steps
    cdef i64 visit
    cdef ChangeVector trail
    cdef WaitVector waits
    cdef FactVector wait_facts
    cdef Vector supports
    cdef NogoodVector nogoods
    cdef FactVector nogood_facts
    cdef Vector blamed_pieces
    cdef Vector frontier

    cdef int connect(self) except -1
    cdef int reset(self, i64 ceiling) except -1
    cdef void clear_nogoods(self) noexcept
    cdef int log(self, int kind, Index piece, i64 before) except -1
    cdef void touch(self, Index piece) noexcept
    cdef int raise_low(self, int kind, Index piece, i64 floor) except -1
    cdef int place(self, Index piece) except -1
    cdef void undo(self) noexcept
    cdef bint waits_for(self, Index piece, Index other) noexcept
    cdef i64 support(self, Index piece) except -1
    cdef int widen_frontier(self, Index piece) except -1
    cdef bint consistent(self) except -1
    cdef bint measure(self, Index position, i64 above) except -1
    cdef bint check_nogoods(self, Index piece) except -1
    cdef int blame(self, Index piece, i64 low) except -1
    cdef int blame_wait(self, Index piece) except -1
    cdef void clear_blame(self) noexcept
    cdef int copy_blame(self, FactVectorRef facts) except -1
    cdef int learn(self, Index piece) except -1
    cdef bint backtrack(self) except -1
    cdef int make_wait(self, Index piece, Index first_support) except -1
