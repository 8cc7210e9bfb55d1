"""--just-symbols: taking the addresses of a linked file, such as a ROM, and none of its bytes."""

from __future__ import annotations

from os.path import isdir

from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.model import kinds
from fitlink.model.handles import global_symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.passes.inputs.mapped_files import Source
    from fitlink.passes.inputs.search_paths import Finder


def add_symbols(finder: Finder, path: bytes) -> list[Source]:
    """Return the file, or nothing if the path is a run path, as -R may also give."""
    options = finder.options
    # A run path need not be on this machine. A static link has no use for one, and must not
    # lose a ROM's addresses to a misspelt name.
    is_dynamic = options.shared or options.interpreter
    if isdir(finder.located(path)) or (is_dynamic and not finder.exists(path)):
        options.run_paths.append(path)
        return []
    source = finder.open(path)
    for symbol in Image(source.view(), show(path)).symbols:
        if symbol.binding != elf.STB_LOCAL and symbol.section != elf.SHN_UNDEF:
            handle = global_symbol(finder.graph, symbol.name)
            if not handle.defined:
                handle.define(kinds.ABSOLUTE, symbol.address)
                handle.type, handle.size = symbol.type, symbol.size
    return [source]
