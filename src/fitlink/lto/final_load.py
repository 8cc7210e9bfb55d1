"""The load that is linked: the symbol load's choice, with compiled objects in place of bytecode.

No archive is searched until all of that is in. An archive member therefore stays, with its
constructors, even if the call that pulled it in was optimised away.
"""

from collections.abc import Callable
from functools import partial

from fitlink.lto.file_rules import compiled_file
from fitlink.lto.plugins import Product, Unit
from fitlink.lto.resolutions import WEAK_UNDEFINED, Resolutions, settled_names
from fitlink.lto.symbol_load import SymbolLoad, stand_in
from fitlink.model import kinds
from fitlink.model.files import InputFile, Library
from fitlink.model.graph import Graph
from fitlink.model.handles import SymbolHandle, find_symbol, global_symbol
from fitlink.model.options import Input, Mode
from fitlink.passes.inputs.archives import LazyArchive
from fitlink.passes.inputs.load import ARCHIVE_MAGICS, Loader, LoadHooks
from fitlink.passes.inputs.loaded import Inputs
from fitlink.passes.inputs.mapped_files import Source, source_of


class Compiled:
    """The objects of the link in order. A unit's objects stand where its first file did."""

    def __init__(self, load: SymbolLoad, inputs: Inputs, resolutions: Resolutions) -> None:
        self.graph = inputs.graph
        self.resolutions = resolutions
        self.needed = {library.soname: library for library in inputs.libraries.needed}
        self.settled = settled_names(self.graph)
        # gcc may merge one file's weak use of a name and another's strong one into a weak one.
        self.required = [
            entry[0]
            for each in load.claimed.values()
            for entry in each.entries
            if entry[1] == WEAK_UNDEFINED
            and global_symbol(self.graph, entry[0]).flags & kinds.REQUIRED
        ]
        self.enlarged = inputs.libraries.enlarged
        self.machine, self.machine_chosen_by = inputs.machine, inputs.machine_chosen_by
        self.objects = {file: [(file, source)] for file, source in load.chosen}
        self.optional = {path: each.entries for path, (each, _) in load.optional.items()}
        self.successors: dict[int, InputFile] = {}  # Of bytecode files, by their old numbers.
        self.compiled: list[InputFile] = []
        self.libraries: list[bytes] = []
        self.library_paths: list[bytes] = []

    def replace(self, unit: Unit, product: Product) -> None:
        objects = []
        first = next(iter(unit.offers))
        # gcc hands back the run-time libraries that its driver has already named.
        for data in (data for data in product.files if not data.startswith(ARCHIVE_MAGICS)):
            own_name = InputFile(first.path, first.member)
            self.compiled.append(own_name if unit.alone else compiled_file(len(self.compiled)))
            objects.append((self.compiled[-1], source_of(self.graph, data)))
        if not unit.members:
            self.objects[first] += objects
        for each in unit.members:
            self.objects[each.file] = objects if each is unit.members[0] else []
            if objects:
                self.successors[each.file.number] = objects[0][0]
        self.libraries += product.libraries
        self.library_paths += product.library_paths


class FinalLoad(LoadHooks):
    sees_bytecode = True

    def __init__(self, choice: Compiled) -> None:
        self.choice = choice
        self.copies: dict[InputFile, InputFile] = {}
        self.postponed: list[Callable[[], object]] = []  # Archives and libraries, in order.
        self.has_objects = False  # Whether the chosen ones are in, so that any other is new.
        self.wanted_from_bytecode: set[bytes] = set()

    def begin(self, loader: Loader) -> None:
        loader.graph.kept.append(self.choice)
        if self.choice.machine and self.choice.machine_chosen_by:  # Bitcode has no say.
            loader.choose_machine(self.choice.machine, self.choice.machine_chosen_by)

    def symbols(self, loader: Loader, path: bytes, source: Source) -> Source:
        return source_of(loader.graph, stand_in(self.choice.optional[path]))

    def archive(self, loader: Loader, archive: LazyArchive, mode: Mode) -> None:
        if not mode.whole_archive:
            self.postponed.append(archive.search)

    def library(self, loader: Loader, library: Library, turn: int, mode: Mode) -> None:
        self.postponed.append(partial(self._offer_library, loader, library, turn, mode))

    def _offer_library(self, loader: Loader, library: Library, turn: int, mode: Mode) -> None:
        """A library stays needed unless all that needed it has been optimised away."""
        earlier = self.choice.needed.get(library.soname)
        if earlier and earlier.turn == turn:
            for name in self.choice.settled.get(library.soname, ()):
                global_symbol(loader.graph, name).unmark(kinds.SCRIPTED)
            # Objects come first here, so the library cannot see what a later one overrode.
            if any(SymbolHandle(self.choice.graph, each).defined for each in earlier.reasons):
                mode = mode.changed(as_needed=False)
        loader.offer_library(library, turn, mode)

    def code(self, loader: Loader, file: InputFile, source: Source) -> None:
        if self.has_objects:
            loader.add_code(file, source)

    def bytecode(self, loader: Loader, file: InputFile, source: Source) -> None:
        if self.has_objects and file.extracted_for:
            self.wanted_from_bytecode.add(SymbolHandle(loader.graph, file.extracted_for).name)

    def end(self, loader: Loader) -> None:
        choice, graph = self.choice, loader.graph
        self._add_plugins_libraries(loader)
        self.has_objects = True
        for objects in choice.objects.values():
            for file, source in objects:
                self.copies[file] = InputFile(file.path, file.member)
                loader.add_code(self.copies[file], source)
        self._carry_over_reasons(loader)
        for name in choice.resolutions.localized:
            global_symbol(graph, name).mark(kinds.LOCALIZED)
        for name, visibility in choice.resolutions.visibilities.items():
            if symbol := find_symbol(graph, name):
                symbol.restrict(visibility)
        for name in choice.required:
            if find_symbol(graph, name):
                loader.resolver.require(name)
        self._search_libraries(loader)

    def _search_libraries(self, loader: Loader) -> None:
        """A new call goes to the first library that has it. What was imported stays imported."""
        groups = self.choice.settled.values()
        settled = [global_symbol(loader.graph, name) for names in groups for name in names]
        assigned = [global_symbol(loader.graph, name) for name in loader.script.assigned_names()]
        for symbol in settled + assigned:
            symbol.mark(kinds.SCRIPTED)  # No archive or library is asked for such a symbol.
        for common, size in self.choice.enlarged.items():
            global_symbol(loader.graph, SymbolHandle(self.choice.graph, common).name).size = size
        for search in self.postponed:
            search()
        self.postponed.clear()  # They refer to the loader, which refers to this.
        for symbol in settled:
            symbol.unmark(kinds.SCRIPTED)

    def _add_plugins_libraries(self, loader: Loader) -> None:
        known = loader.options.search_paths
        known += [path for path in self.choice.library_paths if path not in known]
        mode = loader.options.mode.changed(as_needed=True, whole_archive=False, binary=False)
        named = {item.name for item in loader.options.inputs if item.kind == "library"}
        # The run-time libraries are for the final link to add.
        for name in dict.fromkeys(self.choice.libraries):
            if name not in named and not loader.options.relocatable:
                loader.add(Input("library", name, mode))

    def _carry_over_reasons(self, loader: Loader) -> None:
        """Say why each member was pulled in, in this load's numbers."""
        old = self.choice.graph
        for file, copy in self.copies.items():
            if file.extracted_for:
                reason = SymbolHandle(old, file.extracted_for).name
                copy.extracted_for = loader.graph.name_symbol(reason)
                user = self.choice.successors.get(file.extracted_by, old.files[file.extracted_by])
                copy.extracted_by = self.copies[user].number if user in self.copies else 0

    def missed(self, graph: Graph) -> dict[bytes, bool]:
        """The names that the compiler was misinformed of, and whether an archive must give each.

        A member that came in late may use what bytecode defines, or have its own copy of a COMDAT
        group or a common symbol. In the second case the next round must load it too.
        """
        compiled = {self.copies[file] for file in self.choice.compiled}
        chosen = {*self.copies.values(), graph.files[0]}
        winners = self.choice.resolutions.winners
        missed = dict.fromkeys(self.wanted_from_bytecode, True)
        for name, is_private in winners.items():
            symbol = find_symbol(graph, name)
            if symbol is None or (symbol.defined and symbol.file in compiled):
                continue
            is_late = symbol.defined and symbol.file not in chosen
            if is_late or (is_private and (symbol.defined or symbol.flags & kinds.REFERENCED)):
                missed.setdefault(name, False)
            reason = SymbolHandle(graph, symbol.file.extracted_for).name if is_late else b""
            if reason and reason not in winners:
                missed[reason] = True
        return missed
