"""Recognising a build of a C library by its code.

`tested.toml` holds a fingerprint for each substitution on each build where it passed
`tests/shrink/stdio_builds.py`, which writes that file.
"""

from __future__ import annotations

import hashlib
import tomllib
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.model.handles import SymbolHandle, find_symbol, sections_of
from fitlink.shrink.stdio.routines import ROUTINES

if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.shrink.stdio.substitutions import Substitution

DIGITS = 16


@cache
def tested_fingerprints() -> frozenset[str]:
    builds = tomllib.loads(resources.files(__package__).joinpath("tested.toml").read_text("utf-8"))
    return frozenset(each for fingerprints in builds.values() for each in fingerprints.split())


def fingerprint(graph: Graph, substitution: Substitution) -> str:
    """Of the code, constants and relocations on both sides, before the link changes any.

    It covers the list of conversions too, so a longer list must be tested again.
    """
    conversions = substitution.conversions and sorted(substitution.conversions.lengths.items())
    routines = [each.code for each in ROUTINES if each.name in substitution.helpers.values()]
    digest = hashlib.sha256(repr((substitution.name, conversions, routines)).encode())
    for name in substitution.evidence:
        symbol = find_symbol(graph, name)
        if symbol is None or not symbol.defined:
            return ""
        digest.update(repr((name, symbol.section.name, symbol.value)).encode())
        for section in sections_of(graph, symbol.file):
            if section.flags & elf.SHF_ALLOC:
                rows = [
                    (offset, kind, _identity(SymbolHandle(graph, number)), addend)
                    for offset, kind, number, addend in section.relocations
                ]
                digest.update(repr((section.name, section.contents, rows)).encode())
    return digest.hexdigest()[:DIGITS]


def _identity(symbol: SymbolHandle) -> bytes | tuple[bytes, int]:
    is_local = symbol.id and symbol.binding == elf.STB_LOCAL
    return (symbol.section.name, symbol.value) if is_local else symbol.name if symbol.id else b""
