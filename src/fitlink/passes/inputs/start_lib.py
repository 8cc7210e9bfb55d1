"""--start-lib and --end-lib: objects that are chosen as if they were in an archive.

Bazel gives each library this way, to save making the archive.
"""

from __future__ import annotations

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
    resolver: Resolver,
    objects: dict[bytes, Source],
    add: Callable[[InputFile, Source], None],
    symbols_of: Callable[[bytes, Source], Source],
) -> LazyArchive:
    """`symbols_of` makes an object that stands in for bytecode until the member is taken."""
    files, graph, indexed = FileList(objects), resolver.graph, dict(objects)

    def add_original(file: InputFile, _: Source) -> None:
        add(file, objects[file.path])

    def index() -> LazyArchive:
        source = source_of(graph, THIN_MAGIC)
        archive = LazyArchive(resolver, b"", source, files, indexed.__getitem__, add_original)
        archive.read_index()
        return archive

    archive = index()
    may_be_slim = graph.lookup(SLIM_MARKER)
    bytecode = [
        member.name
        for member in files.members()
        if not objects[member.name].elf_kind() or (may_be_slim and archive.is_only_bytecode(member))
    ]
    indexed |= {path: symbols_of(path, objects[path]) for path in bytecode}
    return index() if bytecode else archive
