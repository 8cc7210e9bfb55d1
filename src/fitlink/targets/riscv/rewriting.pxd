from fitlink.model.graph cimport Graph
from fitlink.targets.riscv.steps cimport UnitVector

cdef int rewrite_units(Graph graph, UnitVector units) except -1
