"""The symbols that scripts and the linker define. They get a place now, and a value in layout.

Scanning must already know which of them move with a position-independent image, so that is judged
from the form of each expression.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.statements import (
    Assertion,
    Assignment,
    Data,
    Fill,
    OutputSection,
    Script,
)

from fitlink.model.handles import SectionHandle, SymbolHandle, find_symbol, global_symbol
from fitlink.model.statements import DOT, flatten
from fitlink.script.evaluator import operands, symbols_in
from fitlink.synthetic.tables import GOT_SYMBOL, Tables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.statements import Expression, Statement
    from fitlink.targets.base import Target

THREAD_BASE = b"_TLS_MODULE_BASE_"
FROM_DOT = ("ADDR", "BLOCK", "NEXT", "SEGMENT_START", "DATA_SEGMENT_ALIGN")


def script_references(statements: list[Statement]) -> list[bytes]:
    """The symbols whose values the statements need."""
    return [name for each in _expressions(statements) for name in symbols_in(each, needed=True)]


@cython.cfunc
def _expressions(statements: list[Statement]) -> list[Expression]:
    """Those that are evaluated, so not an idle PROVIDE's."""
    found: list[Expression] = []
    for statement in flatten(statements):
        if isinstance(statement, (Data, Fill)) or (
            isinstance(statement, Assignment) and statement.active
        ):
            found.append(statement.value)
        elif isinstance(statement, Assertion):
            found.append(statement.condition)
        elif isinstance(statement, OutputSection):
            section: OutputSection = statement
            fill = section.fill.value if section.fill is not None else None
            for each in (section.start, section.load_start, section.align, section.subalign, fill):
                if each:
                    found.append(each)
    return found


@cython.final
@cython.cclass
class Declarations:
    """The symbols that a layout assigns, and what they were before."""

    graph: Graph
    evaluated: list[Expression] = cython.declare(list, visibility="readonly")
    values: dict[bytes, tuple[Expression, bool]]  # And whether each is inside an output section.
    overridden = cython.declare(
        dict[bytes, tuple[SectionHandle, int] | None], visibility="readonly"
    )
    symbols = cython.declare(dict[bytes, SymbolHandle], visibility="readonly")
    relative = cython.declare(set[bytes], visibility="readonly")
    roots = cython.declare(list[int], visibility="readonly")

    def __init__(self, graph: Graph, script: Script) -> None:
        statements = [*script.statements, *[each for each in script.overwrites if each.orphan]]
        self.graph = graph
        self.overridden = {}
        self.symbols = {}
        self.evaluated = _expressions(statements)
        for region in script.regions.values():
            self.evaluated += region.origin_expression, region.length_expression
        for segment in script.segments or ():
            self.evaluated += filter(None, (segment.load_start, segment.flags_expression))
        assignments = [
            each
            for each in flatten(statements)
            if isinstance(each, Assignment) and each.name != DOT
        ]
        self._activate(assignments)
        used = {name: None for each in self.evaluated for name in symbols_in(each)}
        self.roots = [symbol.section.id for name in used if (symbol := find_symbol(graph, name))]

        inside = {
            id(command)
            for each in statements
            if isinstance(each, OutputSection)
            for command in each.commands
        }
        self.values = {}
        for assignment in assignments:
            if assignment.active:
                self._declare(assignment)
                self.values[assignment.name] = assignment.value, id(assignment) in inside
        self._place_all()

    @cython.cfunc
    def _activate(self, assignments: list[Assignment]) -> None:
        """The first PROVIDE of a symbol takes effect if it is used and nothing else defines it."""
        certain = {each.name for each in assignments if each.active}
        offers = {each.name: each for each in reversed(assignments) if each.name not in certain}
        symbols = [(name, find_symbol(self.graph, name)) for name in offers]
        referenced = [
            name
            for name, symbol in symbols
            if symbol and symbol.flags & (kinds.REFERENCED | kinds.LIBRARY_REQUIRES)
        ]
        pending = [name for each in self.evaluated for name in symbols_in(each, needed=True)]
        pending += referenced
        while pending:
            offer = offers.pop(pending.pop(), None)
            symbol = offer and find_symbol(self.graph, offer.name)
            if offer and not (symbol and symbol.defined):
                offer.active = True
                self.evaluated.append(offer.value)
                pending += symbols_in(offer.value, needed=True)

    @cython.cfunc
    def _declare(self, assignment: Assignment) -> None:
        name = assignment.name
        if name not in self.symbols:
            symbol = self.symbols[name] = global_symbol(self.graph, name)
            self.overridden[name] = (symbol.section, symbol.value) if symbol.defined else None
            symbol.mark(kinds.SCRIPTED)
        if assignment.hidden:
            self.symbols[name].hide()

    @cython.cfunc
    def _place_all(self) -> None:
        """Start from "absolute", and follow each symbol that moves to those that use it."""
        users: dict[bytes, list[bytes]] = {}
        for name, (value, _) in self.values.items():
            if self.overridden[name] is None:
                self.symbols[name].define(kinds.ABSOLUTE, 0)
            for used in symbols_in(value):
                users.setdefault(used, []).append(name)
        self.relative = set()
        pending = list(self.values)
        while pending:
            name = pending.pop()
            value, inside = self.values[name]
            absolute = isinstance(value, tuple) and value[0] == "ABSOLUTE"
            if name not in self.relative and not absolute and (inside or self._moves(value)):
                self.relative.add(name)
                self.symbols[name].define(kinds.FILE_HEADER, 0)
                pending += users.get(name, ())
        for name, symbol in self.symbols.items():
            if name not in self.relative:
                symbol.define(kinds.ABSOLUTE, 0)

    @cython.cfunc
    def _moves(self, expression: Expression) -> bool:
        if isinstance(expression, int):
            return False
        if isinstance(expression, bytes):
            symbol = find_symbol(self.graph, expression)
            return expression == DOT or bool(symbol and symbol.section.id > kinds.ABSOLUTE)
        operator = expression[0]
        if operator in FROM_DOT or (operator == "ALIGN" and len(expression) == 2):
            return True
        moving = [self._moves(operand) for operand in operands(expression)]
        if operator == "-":
            return moving == [True, False]
        return any(moving[1:] if operator == "?" else moving) and operator in (
            "+",
            "&",
            "|",
            "?",
            "ALIGN",
            "MAX",
            "MIN",
        )


def define_if_used(
    graph: Graph, name: bytes, section: int, *, hidden: bool = True
) -> SymbolHandle | None:
    """Define a symbol at a section's start, if something refers to it and nothing defines it."""
    symbol = find_symbol(graph, name)
    if symbol is None or symbol.defined or not symbol.flags & kinds.REFERENCED:
        return None
    symbol.define(section, 0)
    if hidden:
        symbol.hide()
    return symbol


def define_table_symbols(target: Target, tables: Tables) -> None:
    graph = target.graph
    define_if_used(
        graph, GOT_SYMBOL, (tables.plt_slots if target.got_base_is_slots else tables.got).id
    )
    define_if_used(graph, b"__ehdr_start", kinds.FILE_HEADER)
    if base := define_if_used(graph, THREAD_BASE, kinds.FILE_HEADER):
        base.type = elf.STT_TLS
    if target.engine.dynamic:
        define_if_used(graph, b"_DYNAMIC", tables.dynamic.id)
    if target.options.eh_frame_hdr:
        define_if_used(graph, b"__GNU_EH_FRAME_HDR", tables.unwind_index.id)


@cython.final
@cython.cclass
class Bounds:
    """__start_NAME and __stop_NAME, for output sections whose names are C identifiers."""

    ends: list[tuple[SymbolHandle, OutputSection]]

    def __init__(self, graph: Graph, outputs: list[OutputSection], export: bool) -> None:
        self.ends = []
        for section in outputs:
            if not section.name.startswith(b".") and (section.input_count or section.present):
                start = define_if_used(
                    graph, b"__start_" + section.name, section.anchor, hidden=False
                )
                stop = define_if_used(
                    graph, b"__stop_" + section.name, section.anchor, hidden=False
                )
                for symbol in filter(None, (start, stop)):
                    symbol.restrict(elf.STV_PROTECTED)
                    symbol.unmark(kinds.PREEMPTIBLE)
                    if export and symbol.visibility == elf.STV_PROTECTED:
                        symbol.mark(kinds.EXPORTED)
                if stop:
                    self.ends.append((stop, section))

    def update(self) -> None:
        for symbol, section in self.ends:
            symbol.define(section.anchor, section.size)
