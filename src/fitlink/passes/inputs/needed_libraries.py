"""Finding the libraries that a library needs, as GNU ld's manual describes under -rpath-link.

A cross link, which is one for another processor or with a sysroot, looks only in the folders that
options and scripts name and in the sysroot. This machine's own settings say nothing of its target.
"""

from __future__ import annotations

from fitlink import targets
from fitlink.diagnostics import LinkError
from fitlink.elf import constants as elf
from fitlink.files import beside
from fitlink.native import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from fitlink.model.files import Library
    from fitlink.passes.inputs.mapped_files import Source
    from fitlink.passes.inputs.search_paths import Finder

LOADER_SETTINGS = b"/etc/ld.so.conf"


class NeededSearch:
    def __init__(self, finder: Finder) -> None:
        self.finder, self.options = finder, finder.options
        self.root = self.options.sysroot.rstrip(b"/")
        self.is_native = not finder.is_cross_link
        self.has_target_root = self.is_native or bool(self.root)

    def find(self, name: bytes, user: Library) -> tuple[bytes, Source] | None:
        """The first file of this name that is a library for this processor."""
        finder = self.finder
        for path in self._paths(name, user):
            if not finder.exists(path):
                continue
            try:
                source = finder.open(path)
            except LinkError:  # The loader too passes over a folder, or a file that it cannot read.
                continue
            if finder.machine and source.elf_kind() == (elf.ET_DYN, *finder.machine):
                word = finder.machine[1]
                # The loader can do without the section table, so `sstrip` removes it.
                if any(source.head(24 + 3 * word)[-word:]):  # e_shoff
                    finder.indirect_libraries[path] = None
                    return path, source
        return None

    def _paths(self, name: bytes, user: Library) -> Iterator[bytes]:
        if b"/" in name:
            yield from self._on_target([name], user)
        if not name.startswith(b"/"):
            yield from (b"%s/%s" % (folder, name) for folder in self._folders(user))

    def _folders(self, user: Library) -> Iterator[bytes]:
        finder, options = self.finder, self.options
        yield from (self._expand(finder.rooted(each), user) for each in _split(options.link_paths))
        for folder in _split(options.run_paths):
            yield self._expand(self._in_root(folder), user)
        if self.is_native:
            is_told = options.link_paths or options.run_paths
            for variable in (b"LD_RUN_PATH", b"LD_LIBRARY_PATH")[bool(is_told) :]:
                folders = _split([host.getenv(variable)])
                yield from (self._expand(folder, user) for folder in folders)
        yield from self._on_target(_split([user.run_path]), user)
        if self.has_target_root:
            if finder.loader_folders is None:
                finder.loader_folders = list(self._settings(self.root + LOADER_SETTINGS, set()))
            yield from map(self._in_root, finder.loader_folders)
        yield from map(finder.rooted, finder.script_folders)
        if self.options.standard_paths and finder.machine:
            yield from map(finder.rooted, targets.target_class(*finder.machine).library_paths)
        # GNU ld gives up here, and so refuses a program whose libraries lie in its build folder.
        yield from map(finder.rooted, options.search_paths)

    def _on_target(self, paths: Iterable[bytes], user: Library) -> Iterator[bytes]:
        """Where the paths that a library holds for its loader are on this machine."""
        for path in paths:
            if self.has_target_root or not path.startswith(b"/"):
                yield self._expand(self._in_root(path), user)

    def _in_root(self, path: bytes) -> bytes:
        return self.root + path if path.startswith(b"/") else path

    def _expand(self, path: bytes, user: Library) -> bytes:
        if b"$" not in path:
            return path
        is_wide = self.finder.machine and self.finder.machine[1] == 8
        tokens = {b"ORIGIN": beside(user.path, b"."), b"LIB": b"lib64" if is_wide else b"lib"}
        for token, value in tokens.items():
            path = path.replace(b"${%s}" % token, value).replace(b"$" + token, value)
        return path.replace(b"/./", b"/").removesuffix(b"/.")

    def _settings(self, path: bytes, seen: set[object]) -> Iterator[bytes]:
        """The folders that an ld.so.conf lists, with those of the files that it includes."""
        try:
            source = self.finder.open(path)
        except LinkError:
            return
        if source.identity() in seen:
            return
        seen.add(source.identity())
        for line in source.head(len(source)).splitlines():
            first, *patterns = line.partition(b"#")[0].split() or [b""]
            if first == b"include":
                for pattern in patterns:
                    is_absolute = pattern.startswith(b"/")
                    found = self.root + pattern if is_absolute else beside(path, pattern)
                    for each in self._matches(found):
                        yield from self._settings(each, seen)
            elif first.startswith(b"/") and b"\0" not in first:
                yield first.partition(b"=")[0].rstrip(b"/") or b"/"

    def _matches(self, pattern: bytes) -> list[bytes]:
        """Importing `glob` would cost more than a small link takes."""
        from fitlink.model.patterns import PatternSet

        folder, _, name = pattern.rpartition(b"/")
        patterns = PatternSet(self.finder.graph.arena)
        patterns.add(name)
        try:
            names = host.builtin_os.listdir(self.finder.located(folder or b"/"))
        except OSError:
            return []
        return [b"%s/%s" % (folder, each) for each in sorted(names) if patterns.match(each)]


def _split(lists: list[bytes]) -> list[bytes]:
    """An empty item of a list is the current folder."""
    return [folder or b"." for each in lists if each for folder in host.split_folders(each)]
