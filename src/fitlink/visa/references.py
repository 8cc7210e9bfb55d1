"""What a kernel or function refers to, in each of the two styles.

In the index style, a unit's relocation tables say so. Intel's builder also wrote files without
them, whose bodies use table positions directly; such a unit gets the entries that it implies, and
can then be renumbered like any other.

In the name style, the operand of a call is one of the body's strings. Every string that is a
function's name counts as a reference, which may keep too much but never too little.
"""

from collections.abc import Sequence
from typing import Generic

from fitlink.visa.body import faddr_operands, fcall_operands
from fitlink.visa.model import Acyclic, Body, Function, Kernel, Relocations, Variable, VisaVersion
from fitlink.visa.symbols import Entry, LinkInputs, VisaSymbol, is_definition

Unit = VisaSymbol[Kernel | Function]

_FIRST_TO_NAME_CALLEES = VisaVersion(3, 6)
# Registers and surfaces that every body lists among its strings. The others begin with "%".
_PREDEFINED = frozenset([b"T1", b"T2", b"TSS", b"S31"])


class Reference(Acyclic, Generic[Entry]):
    """A target, and the number that the body uses for it, unless it uses the name."""

    symbolic: int | None
    target: VisaSymbol[Entry]


class References(Acyclic):
    functions: tuple[Reference[Function], ...]
    variables: tuple[Reference[Variable], ...]


def find_references(program: LinkInputs, unit: Unit) -> References:
    """The targets are entries of the unit's file, so they may be declarations."""
    body, file = _body(unit), unit.file
    if not program.is_index_style:
        named = (program.functions.get(string) for string in body.strings())
        return References(tuple([Reference(None, function) for function in named if function]), ())
    if not file.is_index_style and any(name in program.functions for name in named_callees(unit)):
        raise program.mixed_styles(unit)
    functions, variables = _complete_tables(unit)
    callees = [Reference(number, file.functions[position]) for number, position in functions]
    data = [Reference(number, file.variables[position]) for number, position in variables]
    if program.version >= _FIRST_TO_NAME_CALLEES:
        # faddr took a name even while fcall still took a number.
        for name in _strings_at(body, faddr_operands(body)):
            if function := file.functions_by_name.get(name) or program.functions.get(name):
                callees.append(Reference(None, function))
    return References(tuple(callees), tuple(data))


def named_callees(unit: Unit) -> list[bytes]:
    """The names that a unit appears to call. This is a guess, from a search of its code."""
    if unit.file.contents.version < _FIRST_TO_NAME_CALLEES:
        return []
    body = _body(unit)
    declared = body.declared
    free = [i for i in fcall_operands(body) if i < len(declared) and not declared[i]]
    names = _strings_at(body, free)
    return [name for name in names if name[:1] not in (b"", b"%") and name not in _PREDEFINED]


def _body(unit: Unit) -> Body:
    assert unit.entry.body, "only definitions are scanned"
    return unit.entry.body


def _strings_at(body: Body, indices: list[int]) -> list[bytes]:
    strings = body.strings() if indices else []
    return [strings[index] for index in indices if index < len(strings)]


def _complete_tables(unit: Unit) -> tuple[Relocations, Relocations]:
    """A unit's function and variable relocations, with the implied ones added."""
    entry, body, file = unit.entry, _body(unit), unit.file
    called: set[int] = set()
    aliased = set(body.aliased).difference(number for number, _ in entry.variables)
    if not entry.functions and file.functions and not (file.is_linked and file.has_relocations):
        called.update(number for number in fcall_operands(body) if number < len(file.functions))
    if isinstance(entry, Kernel) and not file.has_relocations:
        # This is how the builder wrote a whole program. Its tables stay whole, and in order.
        called.update(_defined_positions(file.functions))
        aliased.update(_defined_positions(file.variables))
    return entry.functions + _identity(called), entry.variables + _identity(aliased)


def _defined_positions(table: Sequence[VisaSymbol[Function | Variable]]) -> list[int]:
    return [position for position, symbol in enumerate(table) if is_definition(symbol)]


def _identity(positions: set[int]) -> Relocations:
    return tuple([(position, position) for position in sorted(positions)])
