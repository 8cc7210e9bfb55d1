from fitlink.native.types cimport i64, u64
from fitlink.stack.frames.rows cimport ValueRef, ValueRows

cdef extern from * nogil:
    bint product_overflows "__builtin_mul_overflow"(u64 left, u64 right, u64* product)
    bint signed_product_overflows "__builtin_mul_overflow"(i64 left, u64 right, i64* product)

cdef ValueRef compute(ValueRows rows, ValueRef left, int operator, ValueRef right) except NULL
