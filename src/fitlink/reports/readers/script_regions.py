"""The MEMORY regions of a script, worked out with the symbols of the file that it laid out."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError, error
from fitlink.elf import constants as elf
from fitlink.files import read_file, read_named, show_path
from fitlink.model.graph import Graph
from fitlink.model.options import Options
from fitlink.model.statements import Assignment, Script
from fitlink.reports.readers.from_link import describe_region
from fitlink.script.evaluator import ABSOLUTE, Evaluator
from fitlink.script.parser import Parser

if TYPE_CHECKING:
    from fitlink.elf.image import Image
    from fitlink.files import Buffer, Path
    from fitlink.reports.memories import ReportRegion


def included_files(path: Path) -> list[str]:
    return _parse(path, Options())[1]


def _parse(source: Path | Buffer, options: Options) -> tuple[Script, list[str]]:
    script, included = Script(), []
    text = read_named(source)[0]
    path = os.fsencode(source) if isinstance(source, str | os.PathLike) else b"<script>"

    def read_include(name: bytes) -> tuple[bytes, bytes] | None:
        for folder in (b"", os.path.dirname(path), *options.search_paths):
            if os.path.exists(found := os.path.join(folder, name)):
                included.append(os.fsdecode(found))
                return read_file(found), found
        return None

    Parser(script, options, options.mode, read_include).read(text, path)
    return script, included


def read_regions(source: Path | Buffer, image: Image) -> list[ReportRegion]:
    options = Options()
    script, _ = _parse(source, options)
    regions = list(dict.fromkeys(script.regions.values()))
    if not regions:
        place = show_path(source) if isinstance(source, str | os.PathLike) else "<script>"
        raise error("script", "this script has no MEMORY regions", place=place)

    state = Evaluator(Graph(), script, options, 0)
    for symbol in image.symbols:
        if symbol.section != elf.SHN_UNDEF:
            state.assigned[symbol.name] = symbol.address, ABSOLUTE
    for statement in script.statements:  # A stripped file no longer has the script's constants.
        if isinstance(statement, Assignment) and statement.name not in state.assigned:
            value = state.evaluate(statement.value)
            if not state.problems:
                state.assigned[statement.name] = value
            state.problems.clear()
    for region in regions:
        region.origin = state.address_of(region.origin_expression, region.place)
        region.length = state.address_of(region.length_expression, region.place)
    if state.problems:
        raise LinkError(*state.problems)
    return [describe_region(region) for region in regions]
