"""Finding input files, by GNU ld's rules for search paths and sysroots, and keeping them open."""

from __future__ import annotations

from fitlink import targets
from fitlink.diagnostics import LinkError, error, show
from fitlink.elf.archive import THIN_MAGIC, Archive
from fitlink.files import beside, identity_of, split_encoding, under_root
from fitlink.model.graph import Graph
from fitlink.model.options import Input
from fitlink.native import host
from fitlink.passes.inputs.mapped_files import Opener, Source, open_source
from fitlink.targets import cpus

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.diagnostics import Diagnostic
    from fitlink.model.options import Options

FILES_FOR_A_THREAD = 32


class Finder:
    """One serves all the loads of a link, since a pipe can be read only once."""

    def __init__(self, options: Options) -> None:
        self.graph = Graph()  # That of the latest load.
        self.is_used = False
        self.options = options
        self.machine: tuple[int, int] | None = None
        self.sources: dict[bytes, Source] = {}  # Every file opened, by its path.
        self.opened_ahead: dict[bytes, Source] = {}
        self.refusals: dict[bytes, list[Diagnostic]] = {}  # A pipe cannot be tried again.
        self.given_folder_count = 0  # Of the search path. Scripts add the rest.
        self.indirect_libraries: dict[bytes, None] = {}  # The paths of those that others need.
        self.loader_folders: list[bytes] | None = None  # Those of ld.so.conf, once it is read.

    def begin_load(self) -> Graph:
        """Return an empty graph. A later load's shares the first one's files and threads."""
        if self.is_used:
            earlier, self.graph = self.graph, Graph()
            self.graph.thread_pool = earlier.thread_pool
            self.graph.kept.extend([*self.sources.values(), *self.opened_ahead.values()])
        else:
            self.given_folder_count = len(self.options.search_paths)
        self.is_used, self.machine = True, None
        return self.graph

    @property
    def script_folders(self) -> list[bytes]:
        return self.options.search_paths[self.given_folder_count :]

    @property
    def is_cross_link(self) -> bool:
        """Whether the output is for another processor, or for the system in a sysroot."""
        is_native = self.machine and cpus.CPUS[self.machine].host == host.LINUX_MACHINE
        return not is_native or bool(self.options.sysroot.rstrip(b"/"))

    def located(self, path: bytes) -> bytes:
        """Where a file really is. It differs only when a link from --reproduce is replayed."""
        if 0 in path:
            raise error("cannot-read", f"a file's name holds a zero byte: {path[:200]!r}")
        root = self.options.chroot
        return under_root(root, self.options.chroot_folder, path) if root else path

    def exists(self, path: bytes) -> bool:
        return host.exists(self.located(path))

    def check_unchanged(self) -> None:
        """A mapped file that is rewritten meanwhile would give an output of old and new bytes."""
        for path, source in self.sources.items():
            if source.mapped and source.was_rewritten(self.located(path)):
                raise error("input-changed", "changed during the link", place=show(path))

    def open(self, path: bytes) -> Source:
        source = self.sources.get(path)
        if source is None:
            source = self.opened_ahead.pop(path, None)
            if source is None:
                source = self._open_now(path)
            self.sources[path] = source
        return source

    def _open_now(self, path: bytes) -> Source:
        if path in self.refusals:
            raise LinkError(*self.refusals[path])
        may_map = self.options.map_inputs or path in self.options.mapped_inputs
        try:
            return open_source(self.graph, self.located(path), may_map)
        except LinkError as refusal:
            self.refusals[path] = refusal.diagnostics
            raise

    def open_ahead(self, paths: list[bytes]) -> None:
        """Open many files together. Each counts as an input only once `open` is asked for it."""
        known = {*self.sources, *self.opened_ahead, *self.refusals}
        paths = [path for path in dict.fromkeys(paths) if path not in known]
        if len(paths) < FILES_FOR_A_THREAD:
            return
        options = self.options
        self.graph.thread_pool.size = min(options.most_threads(), len(paths) // FILES_FOR_A_THREAD)
        may_map = [options.map_inputs or path in options.mapped_inputs for path in paths]
        results = Opener().open(self.graph, [*map(self.located, paths)], may_map)
        for path, result in zip(paths, results, strict=False):
            if isinstance(result, LinkError):
                self.refusals[path] = result.diagnostics
            else:
                self.opened_ahead[path] = result

    def is_input(self, path: bytes) -> bool:
        """Whether a file is one of the inputs, opened yet or not."""
        identity = identity_of(path)
        if identity is None:
            return False
        unopened = map(self.located, self._unopened(path.rpartition(b"/")[2]))
        opened = map(Source.identity, self.sources.values())
        return identity in opened or identity in map(identity_of, unopened)

    def _unopened(self, name: bytes) -> Iterator[bytes]:
        """Inputs not yet read. Where that takes a search, only those of this name."""
        options = self.options
        yield from options.response_files
        yield from options.plugins
        yield from (each for each in (options.plan, options.in_implib) if isinstance(each, bytes))
        lists = [*options.version_scripts, *options.dynamic_lists, *options.export_lists]
        lists += filter(None, [options.default_script, options.retained_list])
        yield from filter(None, [options.symbol_order, options.call_graph])
        for item in [*options.inputs, *(Input("script", each, options.mode) for each in lists)]:
            if item.kind == "library":
                if name in (names := library_names(item)):
                    yield from [*self.candidates(names)][:1]
            elif item.kind in ("file", "script", "symbols") and item.name not in self.sources:
                yield self.path_of(item)
        for path, source in self.sources.items():
            if source.head(len(THIN_MAGIC)) == THIN_MAGIC and name in source.head(len(source)):
                members = Archive(source.view(), show(path)).members()
                yield from (beside(path, member.name) for member in members)

    def read_list(self, path: bytes) -> bytes:
        """The text of a file that lists symbols."""
        source = self.open(path)
        _, text = split_encoding(source.head(len(source)))
        if b"\0" in text:
            message = "this list of symbols is in UTF-16, or is not text; save it as UTF-8"
            raise error("bad-option", message, place=show(path))
        return text

    def read_script(self, name: bytes) -> tuple[bytes, bytes] | None:
        """The text and path of a script, found here or in the search path."""
        here = self.rooted(name)
        path = here if self.exists(here) else next(self.candidates([name]), None)
        if path is None:
            return None
        source = self.open(path)
        return source.head(len(source)), path

    def require_script(self, name: bytes) -> tuple[bytes, bytes]:
        found = self.read_script(name)
        if found is None:
            raise error("cannot-read", f"cannot find the script {show(name)}")
        return found

    def rooted(self, path: bytes) -> bytes:
        if not path.startswith((b"=", b"$SYSROOT")):
            return path
        rest = path[1:] if path.startswith(b"=") else path.removeprefix(b"$SYSROOT")
        root = self.options.sysroot
        return b"%s/%s" % (root.rstrip(b"/"), rest.lstrip(b"/")) if root else rest

    def candidates(self, names: list[bytes]) -> Iterator[bytes]:
        """The files that exist under any of these names, in the order of the search path."""
        for folder in self._search_path():
            for name in names:
                if self.exists(path := b"%s/%s" % (self.rooted(folder), name)):
                    yield path

    def _search_path(self) -> Iterator[bytes]:
        yield from self.options.search_paths
        if self.options.standard_paths:
            kind = targets.target_class(*self.machine or cpus.DEFAULT)
            yield from () if kind.defaults_to_bare_metal(self.options) else kind.library_paths

    def beside_script(self, script: bytes, item: Input) -> Input:
        """A script's files are in the sysroot if it is, or else beside it, if they are there."""
        if item.kind != "file":
            return item
        root = self.options.sysroot.rstrip(b"/")
        if not item.name.startswith(b"/"):
            path = beside(script, item.name)
        elif root and _is_inside(script, root):
            path = root + item.name
        else:
            return item
        if self.exists(path):
            return Input("file", path, item.mode)
        return Input("named", item.name, item.mode)

    def path_of(self, item: Input) -> bytes:
        path = self.rooted(item.name)
        if item.kind == "file" or self.exists(path):
            return path
        return next(self.candidates([path]), path)


def library_names(item: Input) -> list[bytes]:
    """The names of the files that -l may mean, best first."""
    if item.name.startswith(b":"):
        return [item.name[1:]]
    suffixes = [b".a"] if item.mode.static else [b".so", b".a"]
    return [b"lib" + item.name + suffix for suffix in suffixes]


def _is_inside(path: bytes, folder: bytes) -> bool:
    from os.path import join, realpath

    return realpath(path).startswith(join(realpath(folder), b""))
