"""--start-lib and --end-lib: objects that are chosen as if they were in an archive.

Bazel gives each library this way, to save making the archive.
"""

from __future__ import annotations

from fitlink.diagnostics import LinkError, foreign_input, show
from fitlink.elf.archive import THIN_MAGIC, Archive, Member
from fitlink.passes.inputs.archives import SLIM_MARKER, LazyArchive
from fitlink.passes.inputs.mapped_files import source_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from fitlink.model.files import InputFile
    from fitlink.passes.inputs.mapped_files import Source
    from fitlink.passes.inputs.resolve import Resolver


class FileList(Archive):
    """A thin archive with no index, in which a member's position is its number."""

    def __init__(self, paths: Iterable[bytes]) -> None:
        super().__init__(THIN_MAGIC, "--start-lib")
        self.files = [Member(path, number, 0, 0) for number, path in enumerate(paths)]

    def members(self) -> Iterator[Member]:
        return iter(self.files)

    def member_at(self, position: int) -> Member:
        return self.files[position]


def archive_of_objects(
    resolver: Resolver, objects: dict[bytes, Source], add: Callable[[InputFile, Source], None]
) -> LazyArchive:
    files, graph = FileList(objects), resolver.graph
    lazy_archive = LazyArchive(
        resolver, b"", source_of(graph, THIN_MAGIC), files, objects.__getitem__, add
    )
    lazy_archive.read_index()
    may_be_slim = graph.lookup(SLIM_MARKER)
    for member in files.members():
        if not objects[member.name].elf_kind() or (
            may_be_slim and SLIM_MARKER in lazy_archive.definitions(member, False)
        ):
            raise _no_code(member.name)
    return lazy_archive


def _no_code(path: bytes) -> LinkError:
    message = "only objects with machine code can follow --start-lib"
    advice = "for LTO bytecode, make an archive with gcc-ar or llvm-ar, or use -ffat-lto-objects"
    return foreign_input(show(path), message, advice)
