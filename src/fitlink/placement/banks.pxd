from fitlink.native.types cimport Index, Indices, i64

# A `Choice`, and the conflicts it has with the choices made so far.
cdef struct Option:
    i64 lowest
    i64 highest
    Index first_bank
    Index last_bank
    i64 cost

ctypedef Option* Options

# A piece that is in some pair.
cdef struct PairedPiece:
    Index piece
    bint decided
    Index option_count
    Options options
    Index partner_count
    Indices partners

ctypedef PairedPiece* PairedPieces
