"""Choosing the plugin for a file, and running each plugin in a process of its own.

Importing `subprocess`, `tempfile` and `typing` would add half to the time of a small link.
"""

from __future__ import annotations

import marshal
import os
import sys
from _signal import SIGKILL, strsignal  # type: ignore[import-not-found]

from fitlink.diagnostics import LinkError, error, show
from fitlink.files import Outputs, failure, read_file, with_draft

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO, Self

    from fitlink.lto.host import Entry, Extent
    from fitlink.model.files import InputFile
    from fitlink.model.options import Options
    from fitlink.model.outcome import Outcome

# The host is imported, since a script would be compiled again for each link.
HOST = f"import sys; sys.path.append({os.path.dirname(__file__)!a}); import host; host.serve()"
LLVM_PLUGIN = b"LLVMgold.so"
LLVM_FOLDERS = ("/usr/lib/llvm-*/lib", "/usr/lib64/llvm*/lib64", "/usr/lib64", "/usr/lib")
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
RELOCATABLE, EXECUTABLE, LIBRARY, PIE = range(4)  # enum ld_plugin_output_file_type
GCC_KEEPS_BINDINGS = [b"-linker-output-known", b"-flinker-output=nolto-rel"]
VERSION_COMPLAINTS = ("generated with", "Producer:")


class Bytecode:
    """A file that a plugin has claimed, and the symbols that it found there."""

    def __init__(self, file: InputFile, reader: Process, entries: list[Entry]) -> None:
        self.file, self.reader, self.entries = file, reader, entries


class Unit:
    """Files that are compiled together. One that is `alone` is compiled as if without LTO."""

    def __init__(self, reader: Process, *, alone: bool) -> None:
        self.reader = reader
        self.alone = alone
        self.members: list[Bytecode] = []
        # What the plugin must see, in link order: the members, and objects that gcc leaves
        # unclaimed but whose code for an accelerator it compiles.
        self.offers: dict[InputFile, Extent] = {}


class Product:
    """What a plugin adds to the link: the bytes of files, and libraries to search."""

    def __init__(self, files: list[bytes], libraries: list[bytes], paths: list[bytes]) -> None:
        self.files, self.libraries, self.library_paths = files, libraries, paths


class Process:
    """One plugin, loaded by `host`. It can compile once, and only all that it has claimed."""

    def __init__(self, path: bytes, arguments: list[bytes], plugins: Plugins) -> None:
        self.path, self.arguments = path, arguments
        self.is_llvm = path.endswith(LLVM_PLUGIN)
        self.offered: list[Extent] = []
        self.status: int | None = None
        (requests, self.to_child), (from_child, replies) = os.pipe(), os.pipe()
        self.replies = open(from_child, "rb")  # noqa: SIM115
        self.log = plugins.new_log()
        streams = enumerate([requests, replies, self.log.fileno()])
        try:
            # gcc takes part in make's jobserver through the descriptors that are inherited.
            self.child = os.posix_spawn(
                sys.executable,
                [sys.executable, "-IS", "-c", HOST],
                {**os.environ, "TMPDIR": plugins.folder},
                file_actions=[(os.POSIX_SPAWN_DUP2, source, stream) for stream, source in streams],
                setpgroup=0,
            )
            plugins.processes.append(self)
        finally:
            os.close(requests)
            os.close(replies)
        output, kind = plugins.options.output or b"a.out", output_kind(plugins.options)
        problem = "cannot load this LTO plugin"
        self.ask(problem, show(path), "start", path, arguments, output, kind)

    def ask(self, problem: str, place: str, *request: object) -> Any:
        try:
            unsent = memoryview(marshal.dumps(request))  # type: ignore[arg-type]
            while unsent:
                unsent = unsent[os.write(self.to_child, unsent) :]
            # Python 3.11.2's `marshal.load` would turn a signal's exception into an EOFError.
            size = int.from_bytes(self.replies.read(8))
            return marshal.loads(self.replies.read(size))
        except (EOFError, BrokenPipeError):
            raise self.failure(problem, place) from None

    def failure(self, problem: str, place: str) -> LinkError:
        status, notes = self.stop(), self.said()
        if status < 0:
            notes.append(f"the plugin was ended by a signal: {strsignal(-status)}")
        elif not notes:
            notes.append(f"the plugin exited with status {status}, and gave no reason")
        if any(phrase in line for line in notes for phrase in VERSION_COMPLAINTS):
            notes.append("link with the compiler that made the bytecode, or compile it again")
        return error("lto-failed", problem, place=place, notes=notes, plugin=show(self.path))

    def said(self) -> list[str]:
        self.log.seek(0)
        return show(self.log.read()).splitlines()

    def replace(self, names: list[bytes]) -> None:
        """Say, before any file is claimed, which definitions the final link will replace."""
        self.ask("link-time optimisation failed", "", "replace", names)

    def claim(self, file: InputFile, extent: Extent) -> Bytecode | None:
        entries = self.ask(f"{show(self.path)} cannot read it", str(file), "claim", extent)
        self.offered.append(extent)
        return None if entries is None else Bytecode(file, self, entries)

    def compile(self, answers: list[bytes]) -> Product:
        problem = "link-time optimisation failed"
        files, libraries, paths = self.ask(problem, "", "compile", answers)
        product = Product(list(map(read_file, files)), libraries, paths)
        self.ask(problem, "", "clean_up")
        return product

    def compile_and_exit(self, answers: list[bytes | None]) -> None:
        """With an option such as thinlto-index-only, LLVM's plugin exits once it has written."""
        try:
            self.ask("link-time optimisation failed", "", "compile", answers)
        except LinkError:
            if self.status:
                raise

    def stop(self) -> int:
        """End the plugin, and with it any compiler that an interrupted link leaves running."""
        if self.status is None:
            self.status = 0
            os.close(self.to_child)
            self.to_child = -1  # Its number may be given to another file.
            self.replies.close()
            try:
                os.killpg(self.child, SIGKILL)
                self.status = os.waitstatus_to_exitcode(os.waitpid(self.child, 0)[1])
            except (ProcessLookupError, ChildProcessError):  # The caller ignores SIGCHLD.
                pass
        return self.status


class Plugins:
    """A context, which leaves no process and no temporary file behind."""

    def __init__(self, options: Options, outcome: Outcome) -> None:
        self.options, self.outcome = options, outcome
        self.processes: list[Process] = []
        self.readers: dict[bytes, Process] = {}
        self.installed = b""  # LLVM's plugin, once it has been looked for.
        self.copies = 0
        places = [os.environ.get("TMPDIR", ""), *TEMPORARY_FOLDERS]
        place = next((each for each in places if each and os.access(f"{each}/.", os.W_OK)), ".")
        self.folder = os.path.abspath(f"{place}/fitlink-{os.urandom(8).hex()}")

    def __enter__(self) -> Self:
        try:
            os.mkdir(self.folder, 0o700)
        except OSError as cause:
            raise failure("write", "a temporary folder", cause) from None
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.stop()
            process.log.close()
        if os.listdir(self.folder):
            from shutil import rmtree

            rmtree(self.folder, ignore_errors=True)
        else:
            os.rmdir(self.folder)

    def new_log(self) -> BinaryIO:
        """A file with no name, for all that a plugin says."""
        kept: list[int] = []
        neighbour = os.fsencode(f"{self.folder}/log")
        with_draft(neighbour, lambda draft: kept.append(os.dup(draft.fileno())), bool)
        return open(kept[0], "rb")

    def copy(self, data: bytes) -> Extent:
        """Plugins read files, so bytecode from memory or a pipe must go into one."""
        self.copies += 1
        path = os.fsencode(os.path.join(self.folder, f"input-{self.copies}.o"))
        Outputs().write(path, data)
        return path, 0, len(data)

    def claim(self, file: InputFile, extent: Extent, *, is_bitcode: bool) -> Bytecode | None:
        """Offer a file to each plugin in turn. LLVM's bitcode must be taken."""
        paths = list(self.options.plugins)
        if is_bitcode and not any(path.endswith(LLVM_PLUGIN) for path in paths):
            # Clang names no plugin when it believes that it is running lld.
            self.installed = self.installed or find_llvm_plugin(str(file))
            paths.append(self.installed)
        for path in paths:
            if claimed := self.reader(path).claim(file, extent):
                return claimed
        if is_bitcode:
            raise error("damaged-input", "LLVM's plugin cannot read this bitcode", place=str(file))
        return None

    def gcc(self) -> Process | None:
        return next((each for each in self.readers.values() if not each.is_llvm), None)

    def reader(self, path: bytes) -> Process:
        if path not in self.readers:
            arguments = self.options.plugins.get(path, [])
            if path.endswith(LLVM_PLUGIN):
                arguments = [*arguments, *self.options.llvm_options]
            self.readers[path] = Process(path, arguments, self)
        return self.readers[path]

    def compile(self, unit: Unit, answers: list[bytes]) -> Product:
        process = unit.reader
        is_partial = unit.alone or self.options.relocatable
        extra = GCC_KEEPS_BINDINGS if is_partial and not process.is_llvm else []
        if extra or process.offered != list(unit.offers.values()):
            process = Process(process.path, process.arguments + extra, self)
            for file, extent in unit.offers.items():
                process.claim(file, extent)
        product = process.compile(answers)
        process.stop()
        self.outcome.remarks += process.said()
        return product


def output_kind(options: Options) -> int:
    if options.relocatable:
        return RELOCATABLE
    return LIBRARY if options.shared else PIE if options.pie else EXECUTABLE


def find_llvm_plugin(place: str) -> bytes:
    """The newest that is installed, since LLVM reads the bitcode of all earlier versions."""
    import glob

    tool_folders = map(glob.escape, os.get_exec_path())
    beside_tools = [os.path.join(each, os.pardir, "lib") for each in tool_folders]
    found = [
        os.path.join(os.path.realpath(os.path.dirname(path)), LLVM_PLUGIN)
        for folder in [*beside_tools, *LLVM_FOLDERS]
        for path in sorted(glob.glob(os.path.join(os.fsencode(folder), LLVM_PLUGIN)))
    ]
    if not found:
        notes = ["install it (Debian has it in llvm-N-linker-tools), or name it with -plugin"]
        message = "holds LLVM bitcode, which needs the plugin LLVMgold.so"
        raise error("no-plugin", message, place=place, notes=notes)
    return max(found, key=llvm_version)


def llvm_version(plugin: bytes) -> int:
    """Clang's headers lie beside the plugin, in a folder named for the version."""
    import glob

    folders = glob.glob(b"*", root_dir=os.path.join(os.path.dirname(plugin), b"clang"))
    majors = (name.partition(b".")[0] for name in folders)
    return max(map(int, filter(bytes.isdigit, majors)), default=0)
