"""Loading the inputs in order, and telling them apart by their contents."""

from __future__ import annotations

from fitlink.diagnostics import LinkError, damaged_elf, error, foreign_input, show
from fitlink.elf import constants as elf
from fitlink.elf.archive import MAGIC, THIN_MAGIC, Archive
from fitlink.elf.layouts import MAGIC as ELF_MAGIC
from fitlink.files import split_encoding
from fitlink.model import kinds
from fitlink.model.files import BytecodeFound, InputFile
from fitlink.model.handles import find_symbol, global_symbol
from fitlink.model.options import Input, Mode
from fitlink.model.statements import Assignment, Script, flatten
from fitlink.passes.inputs.archives import SLIM_MARKER, LazyArchive, is_anything_on_offer
from fitlink.passes.inputs.effective_options import effective_options
from fitlink.passes.inputs.loaded import Inputs
from fitlink.passes.inputs.mapped_files import Source, bytecode_sections, prefixed, source_of
from fitlink.passes.inputs.resolve import Resolver
from fitlink.passes.inputs.search_paths import Finder, library_names
from fitlink.passes.inputs.shared_libraries import Libraries, Offer
from fitlink.script.evaluator import script_references
from fitlink.script.parser import Parser
from fitlink.targets import cpus

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.elf.image import Image
    from fitlink.model.files import Library
    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import Statement

ARCHIVE_MAGICS = (MAGIC, THIN_MAGIC)
BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
VISA_MAGIC = b"CISA"
DEEPEST_SCRIPT = 32
MOST_SCRIPTS = 10_000


class LoadHooks:
    """What is done with each input once its kind is known. LTO changes that."""

    sees_bytecode = False  # Whether ELF objects are searched for it.

    def begin(self, loader: Loader) -> None:
        """Called before the first input."""

    def code(self, loader: Loader, file: InputFile, source: Source) -> None:
        loader.add_code(file, source)

    def bytecode(self, loader: Loader, file: InputFile, source: Source) -> None:
        raise BytecodeFound

    def symbols(self, loader: Loader, path: bytes, source: Source) -> Source:
        """An object with the symbols of a file that follows --start-lib and has only bytecode."""
        raise BytecodeFound

    def archive(self, loader: Loader, archive: LazyArchive, mode: Mode) -> None:
        loader.search_archive(archive, mode)

    def library(self, loader: Loader, library: Library, turn: int, mode: Mode) -> None:
        loader.offer_library(library, turn, mode)

    def end(self, loader: Loader) -> None:
        """Called after the last input, and before backward references are resolved."""


def load_inputs(finder: Finder, outcome: Outcome, hooks: LoadHooks | None = None) -> Inputs:
    options, loader = finder.options, Loader(finder, hooks or LoadHooks())
    inputs = loader.inputs
    try:
        loader.load()
    finally:
        loader.close()
        options.output = options.output or options.default_output
        if options.trace or options.verbose:
            outcome.listing[:] = map(str, inputs.graph.files[1:])  # Only the last load counts.
    if inputs.machine:
        inputs.options = effective_options(options, inputs.script, inputs.machine, inputs.graph)
    if loader.globbed:
        inputs.options = inputs.options.replace(undefined=options.undefined + loader.globbed)
    outcome.options = inputs.options
    if options.warn_backward:
        from fitlink.passes.inputs.backward_references import warn_backward

        warn_backward(inputs.graph, loader.first_backward, outcome)
    inputs.reload = lambda other: load_inputs(finder, other)
    return inputs


class Loader:
    """Feeds the resolver, and fills `inputs`."""

    def __init__(self, finder: Finder, hooks: LoadHooks) -> None:
        self.finder, self.hooks, self.options = finder, hooks, finder.options
        self.graph = finder.begin_load()
        self.resolver = Resolver(self.graph, self.options)
        self.script = Script()
        self.libraries = Libraries(self.resolver, self.options)
        self.inputs = Inputs(finder, self.resolver, self.libraries, self.script)
        has_plugin = bool(self.options.plugins or self.options.fat_lto)
        self.inputs.awaits_bytecode = has_plugin and not hooks.sees_bytecode
        self.library_turns = 0
        self.blobs: list[Input] = []  # Those of -b binary that wait for the machine to be known.
        self.archives: dict[bytes, LazyArchive] = {}
        self.found_libraries: dict[object, bytes] = {}
        self.given: dict[LazyArchive | Offer, None] = {}  # In the order that their turns came.
        self.symbol_files: list[Image] = []  # Of --just-symbols.
        self.whole_archives: set[LazyArchive] = set()
        self.copied_from: list[Library] = []  # Under --copy-dt-needed-entries.
        self.globbed: list[bytes] = []  # The names that --undefined-glob matched.
        self.first_backward = 0  # The number of the first file that a backward reference took.
        self.groups: list[list[LazyArchive | Offer]] = []
        self.lazy_objects: dict[bytes, Source] | None = None  # Those since --start-lib.
        self.open_scripts: list[bytes] = []
        self.scripts_read = 0
        # A --defsym must know what the -T scripts before it assign. Only then are they searched.
        self.unsearched: list[Statement] = []
        self.assigned: set[bytes] = set()
        self.script_inputs: dict[bytes, Input] = {}  # Those of INPUT and GROUP, by their names.
        self.definitions: list[Assignment] = []  # Of --defsym.

    @property
    def machine(self) -> tuple[int, int] | None:
        return self.finder.machine

    def choose_machine(self, machine: tuple[int, int], chosen_by: str) -> None:
        self.inputs.machine = self.finder.machine = machine
        self.inputs.machine_chosen_by = chosen_by

    def close(self) -> None:
        """The archives refer to this loader, and would keep it alive."""
        self.resolver.read_ahead.stop()
        self.inputs.archives = list(self.archives)
        for each in (self.given, self.groups, self.archives, self.whole_archives):
            each.clear()

    def load(self) -> None:
        options = self.options
        if options.kept_gpus:
            from fitlink.passes.inputs.gpu_code import GpuPruner

            self.inputs.gpu_pruner = GpuPruner(self.graph, options.kept_gpus)
        self.hooks.begin(self)
        self._choose_emulation()
        names = [*options.undefined, *options.required, *options.offered]
        for name in [*names, *filter(None, [options.entry])]:
            self.resolver.require(name)
        if options.retained_list:
            names = self.finder.read_list(options.retained_list).split()
            self.inputs.retained_symbols = frozenset(names)
        self._add_in_order(self._read_scripts())
        self.script.statements[:0] = self.definitions
        self.hooks.end(self)
        for item in options.own_objects:
            self.add(item)
        self._finish()
        if self.script.named_files:
            from fitlink.passes.inputs.script_files import check_named_files

            check_named_files(self.script.named_files, self.finder)

    def _read_scripts(self) -> list[Input]:
        """Return all the inputs. What a script asks for counts wherever its -T stands."""
        options, given = self.options, self.options.inputs
        if options.default_script and not any(item.kind == "script" for item in given):
            given = [*given, Input("script", options.default_script, options.mode)]
        items = [part for item in given for part in self._expand(item)]
        items[:0] = self.script.startup
        if not self.script.named_files:
            return items
        from fitlink.passes.inputs.script_files import add_named_files

        return add_named_files(items, self.script.named_files, self.script_inputs, self.finder)

    def _add_in_order(self, items: list[Input]) -> None:
        """Once the machine is known, so are the libraries' paths, and the rest are opened ahead."""
        pending = items[::-1]
        while pending and not self.machine:
            self.add(pending.pop())
        pending.reverse()
        objects = self._open_ahead(pending)
        for item in pending:
            if item in objects and self.lazy_objects is None:
                path, source = objects[item]
                if not self.resolver.add_if_usual(file := InputFile(path), source):
                    self._add_object(file, source)
            else:
                self.add(item)
        if self.lazy_objects is not None:
            raise error("bad-option", "--start-lib has no --end-lib")
        while self.groups:
            self._end_group()

    def _choose_emulation(self) -> None:
        name = self.options.emulation
        if name is None:
            return
        if name not in cpus.EMULATIONS:
            notes = [f"there are {show(b', '.join(cpus.EMULATIONS))}"]
            raise error("bad-option", f"unknown emulation {show(name)}", notes=notes)
        self.choose_machine(cpus.EMULATIONS[name], f"-m {show(name)}")

    def _expand(self, item: Input) -> list[Input]:
        if item.kind == "defsym":
            self._define(item.name)
            return []
        if item.kind != "script":
            return [item]
        if item.data is None:
            text, path = self.finder.require_script(item.name)
        else:
            text, path = bytes(item.data), item.name
        parser = self._parse(text, path, item.mode)
        self.script.replaces_default |= parser.has_sections
        self.unsearched += parser.statements
        inputs = [self.finder.beside_script(path, named) for named in parser.inputs]
        for named, file in zip(parser.inputs, inputs, strict=True):
            if named.kind == "file":
                self.script_inputs[named.name] = file
        return [*inputs, *parser.mentions]

    def _define(self, text: bytes) -> None:
        from fitlink.script.expression_parser import read_assignment
        from fitlink.script.scanner import Scanner

        scanner = Scanner(text, "--defsym")
        assignment = read_assignment(scanner)
        if assignment is None or not scanner.at_end():
            raise scanner.unexpected("SYMBOL=VALUE")
        # Every script may test it, but it overrides what the earlier ones assign.
        for each in flatten(self.unsearched):
            if isinstance(each, Assignment) and not each.provide:
                self.assigned.add(each.name)
        self.unsearched.clear()
        is_override = assignment.name in self.assigned
        if is_override:
            self.script.statements.append(assignment)
        if not is_override or assignment.name not in script_references([assignment]):
            self.definitions.append(assignment)
        global_symbol(self.graph, assignment.name).mark(kinds.SCRIPTED)
        for name in script_references([assignment]):
            self.resolver.require(name)

    def _parse(self, text: bytes, path: bytes, mode: Mode) -> Parser:
        script = self.script
        parser = Parser(script, self.options, mode, self.finder.read_script)
        parser.read(text, path)
        # As in GNU ld, a script's entry takes nothing from an archive into a shared library.
        ignores_entry = self.options.entry or self.options.shared
        entry = [script.entry] if script.entry and not ignores_entry else []
        for name in [*entry, *script.externs, *script_references(parser.statements)]:
            self.resolver.require(name)
        return parser

    def _open_ahead(self, items: list[Input]) -> dict[Input, tuple[bytes, Source]]:
        """Open the inputs and read their names, in parallel. Any error comes again in its turn.

        Return the path and the bytes of each that is an object.
        """
        finder, read_ahead, objects = self.finder, self.resolver.read_ahead, {}
        likely: dict[tuple[bytes, bool], bytes | None] = {}  # The first file that each -l finds.
        paths: dict[Input, bytes] = {}
        try:
            for item in items:
                if item.kind == "library":
                    if (key := (item.name, item.mode.static)) not in likely:
                        likely[key] = next(finder.candidates(library_names(item)), None)
                    if (path := likely[key]) is None:
                        break
                    paths[item] = path
                elif item.kind == "file" and item.data is None and not item.mode.binary:
                    paths[item] = finder.path_of(item)
            finder.open_ahead([*paths.values()])
            for item, path in paths.items():
                if item.kind == "library":
                    path = self._find_library(item, path)
                source = finder.open(path)
                if (kind := source.elf_kind()) and kind[0] == elf.ET_REL:
                    objects[item] = path, source
                    read_ahead.expect_object(source)
                elif source.head(8) in ARCHIVE_MAGICS:
                    self._open_archive(path, source).request_read_ahead(item.mode.whole_archive)
            if self.archives and self.options.most_threads() > 1:
                members = [path for each in self.archives.values() for path in each.thin_paths()]
                finder.open_ahead(members)
                for source in filter(None, map(finder.opened_ahead.get, members)):
                    read_ahead.expect_object(source)
        except LinkError:
            return {}
        read_ahead.start(self.options.most_threads())
        return objects

    def add(self, item: Input) -> None:
        if item.kind in ("file", "named") and not item.mode.binary:
            path = self.finder.path_of(item)
            self._add_source(path, self._source_for(item, path), item.mode, path)
        elif item.kind == "begin":
            self.groups.append([])
        elif item.kind == "end":
            self._end_group()
        elif item.kind == "start-lib":
            if self.lazy_objects is not None:
                raise error("bad-option", "--start-lib is inside another")
            self.lazy_objects = {}
        elif item.kind == "end-lib":
            self._end_library(item.mode)
        elif item.kind == "library":
            path = self._find_library(item)
            name = item.name[1:] if item.name.startswith(b":") else path.rpartition(b"/")[2]
            self._add_source(path, self.finder.open(path), item.mode, name)
        elif item.kind == "symbols":
            from fitlink.passes.inputs.just_symbols import add_symbols

            self.symbol_files += add_symbols(self.finder, item.name)
        else:
            self.blobs.append(item)
            self._add_blobs()

    def _source_for(self, item: Input, path: bytes) -> Source:
        return self.finder.open(path) if item.data is None else source_of(self.graph, item.data)

    def _end_group(self) -> None:
        if not self.groups:
            raise error("bad-option", "--end-group has no --start-group")
        archives = self.groups.pop()
        _search_repeatedly(archives)
        if self.groups:
            self.groups[-1] += archives

    def _end_library(self, mode: Mode) -> None:
        from fitlink.passes.inputs.start_lib import archive_of_objects

        if self.lazy_objects is None:
            raise error("bad-option", "--end-lib has no --start-lib")
        objects, self.lazy_objects = self.lazy_objects, None
        archive = archive_of_objects(
            self.resolver, objects, self._add_object, lambda *file: self.hooks.symbols(self, *file)
        )
        self.archives[b"\0%d" % len(self.archives)] = archive  # No file has such a path.
        self._give(archive, mode.changed(whole_archive=False))

    def _find_library(self, item: Input, first: bytes = b"") -> bytes:
        if not self.machine:
            self._choose_machine_ahead()
        question = item.name, item.mode.static, self.machine, len(self.options.search_paths)
        if question not in self.found_libraries:
            is_right = first and self._is_compatible(first)
            self.found_libraries[question] = first if is_right else self._search_for(item)
        return self.found_libraries[question]

    def _choose_machine_ahead(self) -> None:
        """The machine decides where libraries are, even for a -l before the first object."""
        for item in self.options.inputs:
            if item.kind == "file" and not item.mode.binary:
                path = self.finder.path_of(item)
                source = self._source_for(item, path)
                if source.elf_kind():
                    self.check_machine(InputFile(path), source)
                    return

    def _search_for(self, item: Input) -> bytes:
        """Take the first for this machine. One for another is harmless until a member is used."""
        names = library_names(item)
        foreign = None
        for path in self.finder.candidates(names):
            if self._is_compatible(path):
                return path
            foreign = foreign or path
        if foreign:
            return foreign
        notes = [f"looked for {show(b' and '.join(names))}; -L adds a folder to search"]
        raise error("cannot-read", f"cannot find -l{show(item.name)}", notes=notes)

    def _is_compatible(self, path: bytes) -> bool:
        source = self.finder.open(path)
        is_archive = source.head(8) in ARCHIVE_MAGICS
        sample = self._open_archive(path, source).first_member() if is_archive else source
        kind = sample.elf_kind() if sample else None
        return not kind or not self.machine or kind[1:] == self.machine

    def _add_source(self, path: bytes, source: Source, mode: Mode, soname: bytes) -> None:
        kind = source.elf_kind()
        head = b"" if kind else source.head(256)
        if kind and kind[0] == elf.ET_DYN:
            self._add_library(path, soname, source, mode)
        elif head.startswith(VISA_MAGIC) and b"\0" in head:
            self.inputs.visa.append((path, source))
        elif head[:8] in ARCHIVE_MAGICS:
            self._give(self._open_archive(path, source), mode)
        elif not kind and _is_text(head):
            self._add_script(path, source, mode)
        elif self.lazy_objects is None or mode.whole_archive:
            self._add_object(InputFile(path), source)
        else:
            self.check_machine(InputFile(path), source)
            self.lazy_objects[path] = source

    def _open_archive(self, path: bytes, source: Source) -> LazyArchive:
        if path not in self.archives:
            contents = Archive(source.view(), show(path))
            self.archives[path] = LazyArchive(
                self.resolver, path, source, contents, self.finder.open, self._add_object
            )
        return self.archives[path]

    def _give(self, archive: LazyArchive, mode: Mode) -> None:
        self.given[archive] = None
        self.hooks.archive(self, archive, mode)

    def search_archive(self, archive: LazyArchive, mode: Mode) -> None:
        if mode.whole_archive:
            archive.take_all(archive in self.whole_archives)
            self.whole_archives.add(archive)
            return
        archive.search()
        if self.groups:
            self.groups[-1].append(archive)

    def _add_object(self, file: InputFile, source: Source) -> None:
        if source.head(4) in BITCODE_MAGICS or (
            self.hooks.sees_bytecode and bytecode_sections(self.graph, source, file.label)
        ):
            self.hooks.bytecode(self, file, source)
        else:
            self.hooks.code(self, file, source)

    def add_code(self, file: InputFile, source: Source) -> None:
        self._check_object(file, source)
        if self.inputs.gpu_pruner:
            source = self.inputs.gpu_pruner.prune(file, source)
        elif type(self.hooks) is LoadHooks:
            self.resolver.usual_kind = source.elf_kind()
        self.resolver.add_code(file, source)

    def _check_object(self, file: InputFile, source: Source) -> None:
        kind = source.elf_kind()
        if kind is None and source.head(4) == ELF_MAGIC:
            raise damaged_elf(file, "the file header is cut short")
        if kind is None:
            raise foreign_input(file, "not an ELF object, an archive or a linker script")
        self.check_machine(file, source)
        if kind[0] != elf.ET_REL:
            advice = "--just-symbols takes the addresses of a linked file"
            raise foreign_input(file, "not a relocatable object", advice)

    def _add_library(self, path: bytes, soname: bytes, source: Source, mode: Mode) -> None:
        self.check_machine(InputFile(path), source)
        if mode.static:
            raise foreign_input(show(path), "a shared library cannot be linked statically")
        library = self.libraries.add(path, soname, source)
        self.copied_from += [library] if mode.copy_needed else []
        self.library_turns += 1
        self.hooks.library(self, library, self.library_turns, mode)
        if not library.needed:
            offer = Offer(self.libraries, library, self.library_turns)
            self.given[offer] = None
            if self.groups:
                self.groups[-1].append(offer)

    def offer_library(self, library: Library, turn: int, mode: Mode) -> None:
        if mode.as_needed:
            self.libraries.offer(library, turn)
        else:
            self.libraries.need(library, turn)

    def _add_script(self, path: bytes, source: Source, mode: Mode) -> None:
        self.scripts_read += 1
        is_endless = len(self.open_scripts) > DEEPEST_SCRIPT or self.scripts_read > MOST_SCRIPTS
        if is_endless or path in self.open_scripts:
            message = "this script names itself, or scripts nest too deeply"
            raise error("too-deep", message, place=show(path))
        self.open_scripts.append(path)
        for item in self._parse(source.head(len(source)), path, mode).inputs:
            self.add(self.finder.beside_script(path, item))
        self.open_scripts.pop()

    def _add_blobs(self) -> None:
        """Wrap each in an object. It holds no code, so it has no say in the output's ABI."""
        while self.machine and self.blobs:
            from fitlink.elf.object_writer import binary_head

            item = self.blobs.pop(0)
            path = self.finder.path_of(item)
            blob = self._source_for(item, path)
            head = binary_head(item.name, len(blob), cpus.CPUS[self.machine].object_machine())
            self.resolver.add_object(InputFile(path), prefixed(self.graph, head, blob, path))
            self.resolver.size += len(blob)

    def check_machine(self, file: InputFile, source: Source) -> None:
        kind = source.elf_kind()
        if kind is None or (machine := kind[1:]) == self.machine:
            return
        if source.head(6)[5:] != bytes([elf.ELFDATA2LSB]):
            raise foreign_input(file, "not a little-endian ELF file")
        found = cpus.describe(*machine)
        if self.machine is not None:
            expected = cpus.describe(*self.machine)
            message = f"built for {found}, but {self.inputs.machine_chosen_by} is for {expected}"
            raise foreign_input(file, message)
        if machine not in cpus.CPUS:
            raise foreign_input(file, f"fitlink cannot link for {found}")
        self.choose_machine(machine, str(file))
        self._add_blobs()

    def _finish(self) -> None:
        if self.inputs.visa and (others := [*self.graph.files[1:], *map(show, self.archives)]):
            files = [show(self.inputs.visa[0][0]), str(others[0])]
            message = "vISA and ELF cannot be linked together: {} is vISA, {} is not".format(*files)
            raise error("foreign-input", message, files=files)
        if self.machine is None and (self.blobs or self.archives or self.symbol_files):
            self.choose_machine(self._likely_machine() or cpus.DEFAULT, "")
            self._add_blobs()
        if self.machine and self.symbol_files:
            from fitlink.passes.inputs.just_symbols import check_machines

            check_machines(self.symbol_files, self.machine)
        for name in self.script.assigned_names():
            global_symbol(self.graph, name).mark(kinds.SCRIPTED)
        if self.options.undefined_globs:
            from fitlink.passes.inputs.undefined_globs import require_matching

            self.globbed = require_matching(self.resolver, self.options.undefined_globs)
        if self.copied_from:
            self._offer_dependencies()
        self.first_backward = len(self.graph.files)
        self.libraries.open_indirect(self._find_needed)
        while self._resolve_backward_references():
            self.libraries.open_indirect(self._find_needed)
        self.resolver.alias_default_versions()
        self.libraries.finish()
        if marker := find_symbol(self.graph, SLIM_MARKER):
            raise BytecodeFound if self.inputs.awaits_bytecode else only_bytecode(marker.file)

    def _offer_dependencies(self) -> None:
        """Treat what these libraries need as if it followed all inputs, under --as-needed."""
        users = [library for library in self.copied_from if library.needed]
        for user in users:
            for name in user.dependencies:
                library = self.libraries.dependency(name, user, self._find_needed)
                if library and library not in users:
                    users.append(library)
                    self.library_turns += 1
                    offer = Offer(self.libraries, library, self.library_turns)
                    self.given[offer] = None
                    offer.search()

    def _find_needed(self, name: bytes, user: Library) -> tuple[bytes, Source] | None:
        from fitlink.passes.inputs.needed_libraries import NeededSearch

        return NeededSearch(self.finder).find(name, user)

    def _resolve_backward_references(self) -> bool:
        """Give what was passed earlier another turn, where GNU ld would leave a name undefined."""
        archives_help = is_anything_on_offer(self.resolver)
        given = [
            each
            for each in self.given
            if isinstance(each, Offer) or (archives_help and each.indexed)
        ]
        return _search_repeatedly(given)

    def _likely_machine(self) -> tuple[int, int] | None:
        samples = [each.first_member() for each in self.archives.values()]
        found = [kind[1:] for sample in samples if sample and (kind := sample.elf_kind())]
        found += [(image.machine, image.word_size) for image in self.symbol_files]
        return next((machine for machine in found if machine in cpus.CPUS), None)


def _is_text(head: bytes) -> bool:
    """UTF-16 counts, so that the script's reader can say what is wrong with it."""
    if head.startswith((ELF_MAGIC, *BITCODE_MAGICS)):
        return False
    return b"\0" not in head or split_encoding(head)[0] != "utf-8"


def _search_repeatedly(archives: list[LazyArchive | Offer]) -> bool:
    """Return whether anything was added to the link."""
    added = False
    while [archive for archive in archives if archive.search()]:
        added = True
    return added


def only_bytecode(file: InputFile) -> Exception:
    notes = ["link through the gcc that compiled it, which names its plugin, and without -fno-lto"]
    message = "holds only gcc's LTO bytecode, and no plugin has taken it"
    return error("no-plugin", message, place=str(file), notes=notes)
