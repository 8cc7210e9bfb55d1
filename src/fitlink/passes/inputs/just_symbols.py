"""--just-symbols: taking the addresses of a linked file, such as a ROM, and none of its bytes."""

from __future__ import annotations

from os.path import isdir

from fitlink.diagnostics import foreign_input, show
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.model import kinds
from fitlink.model.handles import global_symbol
from fitlink.targets.cpus import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.passes.inputs.search_paths import Finder


def add_symbols(finder: Finder, path: bytes) -> list[Image]:
    """Return the file, or nothing if the path is a run path, as -R may also give."""
    options = finder.options
    # A run path need not be on this machine. A static link has no use for one, and must not
    # lose a ROM's addresses to a misspelt name.
    is_dynamic = options.shared or options.interpreter
    if isdir(finder.located(path)) or (is_dynamic and not finder.exists(path)):
        options.run_paths.append(path)
        return []
    image = Image(finder.open(path).view(), show(path))
    for symbol in image.symbols:
        # A thread-local symbol is an offset in that file's own block, which this output lacks.
        is_address = symbol.section != elf.SHN_UNDEF and symbol.type != elf.STT_TLS
        if symbol.binding == elf.STB_LOCAL or not is_address:
            continue
        if image.type == elf.ET_REL and symbol.section != elf.SHN_ABS:
            message = f"{show(symbol.name)} has no address until this object is linked"
            raise foreign_input(image.name, message, "--just-symbols takes a linked file")
        handle = global_symbol(finder.graph, symbol.name)
        if not handle.defined:
            handle.define(kinds.ABSOLUTE, symbol.address)
            handle.type, handle.size = symbol.type, symbol.size
    return [image]


def check_machines(images: list[Image], machine: tuple[int, int]) -> None:
    """Only the last input may have settled the link's machine."""
    for image in images:
        if (found := (image.machine, image.word_size)) != machine:
            message = f"built for {describe(*found)}, but this link is for {describe(*machine)}"
            raise foreign_input(image.name, message)
