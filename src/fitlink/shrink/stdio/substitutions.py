"""The substitutions that are known for newlib, newlib-nano and picolibc.

Names only say where to look. `builds` decides whether the code there is what was tested.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.model.handles import find_symbol, sections_of, symbols_of
from fitlink.shrink.stdio import formats

if TYPE_CHECKING:
    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph
    from fitlink.model.handles import SymbolHandle
    from fitlink.passes.inputs.loaded import Inputs


@dataclass(frozen=True, eq=False)
class Substitution:
    """With no `conversions`, both sides are the same source, and any format will do."""

    technique: str
    engine: bytes
    format_argument: int
    conversions: formats.Conversions | None
    # Other names for what the engine's object defines: the first is the engine's own.
    aliases: Mapping[bytes, bytes] = field(default_factory=dict)
    # Helpers of our own, for what the objects of the engine and of `relies_on` call.
    helpers: Mapping[bytes, bytes] = field(default_factory=dict)
    # A part that the engine refers to weakly, and that `-u` asks for.
    optional_part: bytes = b""
    relies_on: tuple[bytes, ...] = ()

    @property
    def substitute(self) -> bytes:
        return self.aliases.get(self.engine, b"")

    @property
    def name(self) -> str:
        other = self.substitute or b"no-" + (self.optional_part or next(iter(self.helpers)))
        return (self.engine + b">" + other).decode()

    @property
    def evidence(self) -> tuple[bytes, ...]:
        """The symbols whose objects must be those that were tested."""
        return tuple(filter(None, (self.engine, self.substitute, *self.relies_on)))

    def apply(self, inputs: Inputs) -> None:
        """Before garbage is collected."""
        graph = inputs.graph
        home, moved = _symbol(graph, self.engine).file, {}
        for name, other in self.aliases.items():
            symbol, new = find_symbol(graph, name), _symbol(graph, other)
            if not (symbol and symbol.defined and symbol.file is home):
                continue
            if symbol.size == symbol.section.size:  # A script may name it too, as picolibc's does.
                symbol.define(new.section.id, new.value)
                symbol.size = new.size
            else:  # The rest of its section may stay, and the symbol says where the dead part is.
                moved[symbol.id] = new.id
        for file in inputs.objects if moved else ():
            _redirect(graph, file, moved)
        for name in self.evidence if self.helpers else ():
            file = _symbol(graph, name).file
            called = (each for each in symbols_of(graph, file) if each.name in self.helpers)
            _redirect(
                graph,
                file,
                {each.id: _symbol(graph, self.helpers[each.name]).id for each in called},
            )


def _redirect(graph: Graph, file: InputFile, new: dict[int, int]) -> None:
    """Make what a file loads refer to other symbols. Its debugging information is left alone."""
    if not any(symbol.id in new for symbol in symbols_of(graph, file)):
        return
    for section in sections_of(graph, file):
        describes = section.flags & elf.SHF_LINK_ORDER or section.name == b".eh_frame"
        rows = section.relocations if section.flags & elf.SHF_ALLOC and not describes else []
        if any(row[2] in new for row in rows):
            section.relocations = [(*row[:2], new.get(row[2], row[2]), row[3]) for row in rows]


def _symbol(graph: Graph, name: bytes) -> SymbolHandle:
    symbol = find_symbol(graph, name)
    assert symbol is not None, "a trial link has shown that it is there"
    return symbol


def _newlib(technique: str, conversions: formats.Conversions | None, *pairs: str) -> Substitution:
    aliases = {old.encode(): new.encode() for old, new in map(str.split, pairs)}
    engine, substitute = next(iter(aliases.items()))
    # A stream's engine prints to a string too, because these know a string's FILE by its flags.
    to_stream = engine.startswith(b"_sv") and substitute.startswith(b"_v")
    relies_on = (b"__sprint_r", b"__sfvwrite_r", b"__swsetup_r", b"__sinit") * to_stream
    return Substitution(technique, engine, 2, conversions, aliases, relies_on=relies_on)


def _picolibc(technique: str, kind: str, conversions: formats.Conversions) -> Substitution:
    engine, usual = f"__{kind}_vf{technique}".encode(), f"vf{technique}".encode()
    aliases = dict.fromkeys((engine, usual), b"__i_" + usual)
    return Substitution(technique, engine, 1, conversions, aliases)


def _nano(technique: str, conversions: formats.Conversions, engine: bytes) -> Substitution:
    part = f"_{technique}_float".encode()
    return Substitution(technique, engine, 2, conversions, optional_part=part)


_INTEGERS = formats.PRINT_INTEGERS
_DIVISION = {b"__udivdi3": b"__shrink_digit_quotient", b"__umoddi3": b"__shrink_digit_remainder"}
_NO_POSITIONS = {b"skip_to_arg": b"__shrink_unreachable"}
# They are tried in this order. scanf is first, since its floating-point part calls sprintf.
SUBSTITUTIONS = (
    _newlib("scanf", formats.SCAN_INTEGERS, "__ssvfscanf_r __ssvfiscanf_r"),
    _newlib(
        "scanf",
        formats.SCAN_INTEGERS,
        *("__svfscanf_r __svfiscanf_r", "__svfscanf __svfiscanf"),
        *("_vfscanf_r _vfiscanf_r", "vfscanf vfiscanf"),
    ),
    *(_nano("scanf", formats.SCAN_INTEGERS, each) for each in (b"__ssvfscanf_r", b"__svfscanf_r")),
    *(_picolibc("scanf", kind, formats.SCAN_WORDS) for kind in "df"),
    _newlib("printf", _INTEGERS, "_svfprintf_r _svfiprintf_r"),
    _newlib("printf", _INTEGERS, "_vfprintf_r _vfiprintf_r", "vfprintf vfiprintf"),
    _newlib("printf", _INTEGERS, "_svfprintf_r _vfiprintf_r"),
    _newlib("printf", None, "_svfiprintf_r _vfiprintf_r"),
    _newlib("printf", _INTEGERS, "_svfiprintf_r _svfprintf_r"),
    _newlib("printf", _INTEGERS, "_vfiprintf_r _vfprintf_r", "vfiprintf vfprintf"),
    _newlib("printf", _INTEGERS, "_svfiprintf_r _vfprintf_r"),
    _newlib("printf", None, "_svfprintf_r _vfprintf_r"),
    *(_nano("printf", _INTEGERS, each) for each in (b"_svfprintf_r", b"_vfprintf_r")),
    *(_picolibc("printf", kind, formats.PRINT_WORDS) for kind in "df"),
    Substitution("printf", b"__d_vfprintf", 1, None, {}, _DIVISION, relies_on=(b"__dtoa_engine",)),
    Substitution("printf", b"__f_vfprintf", 1, None, {}, _DIVISION),
    Substitution("printf", b"__d_vfprintf", 1, formats.PRINT_IN_ORDER, {}, _NO_POSITIONS),
    Substitution("printf", b"__f_vfprintf", 1, formats.PRINT_IN_ORDER, {}, _NO_POSITIONS),
)
