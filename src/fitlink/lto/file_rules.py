"""Script rules that choose code by its file's name, as in `*libflash.a:*(.text)`.

Optimising files together loses their names and inlines one into another. Code that must run from
RAM would then be left in flash.
"""

from __future__ import annotations

from fitlink.model.files import InputFile
from fitlink.model.statements import OutputSection
from fitlink.passes.sections.match import file_matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from fitlink.model.statements import Statement


def compiled_file(number: int) -> InputFile:
    return InputFile(b"lto-%d.o" % number)


def placed_by_name(statements: list[Statement], files: Iterable[InputFile]) -> set[InputFile]:
    """The files that some rule would treat otherwise under the name of a compiled object."""
    rules = [rule for each in statements if isinstance(each, OutputSection) for rule in each.rules]
    globs = {(rule.file, False) for rule in rules if rule.file != b"*"}
    for rule in rules:
        globs.update((glob, True) for glob in rule.excluded)
        globs.update((glob, True) for selector in rule.selectors for glob in selector.excluded)
    # A glob such as `lto-*.o` is written for the compiled objects, and needs nothing kept apart.
    globs -= {(glob, how) for glob, how in globs if _names_compiled_files(glob)}

    def matches(file: InputFile) -> list[bool]:
        return [file_matches(glob, file, excluding) for glob, excluding in globs]

    compiled = matches(compiled_file(0))
    return {file for file in files if matches(file) != compiled}


def _names_compiled_files(glob: bytes) -> bool:
    return b"lto" in glob and file_matches(glob, compiled_file(0), False)
