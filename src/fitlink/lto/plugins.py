"""Choosing the plugin for a file, and running each plugin in a process of its own."""

from __future__ import annotations

import glob
import marshal
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from fitlink.diagnostics import LinkError, error, show
from fitlink.files import Outputs, failure, read_file
from fitlink.native.host import require_linux

if TYPE_CHECKING:
    from fitlink.lto.host import Entry, Extent
    from fitlink.model.files import InputFile
    from fitlink.model.options import Options
    from fitlink.model.outcome import Outcome

HOST = os.path.join(os.path.dirname(__file__), "host.py")
LLVM_PLUGIN = b"LLVMgold.so"
LLVM_FOLDERS = ("/usr/lib/llvm-*/lib", "/usr/lib64/llvm*/lib64", "/usr/lib64", "/usr/lib")
RELOCATABLE, EXECUTABLE, LIBRARY, PIE = range(4)  # enum ld_plugin_output_file_type
GCC_KEEPS_BINDINGS = [b"-linker-output-known", b"-flinker-output=nolto-rel"]
VERSION_COMPLAINTS = ("generated with", "Producer:")


class Bytecode(NamedTuple):
    """A file that a plugin has claimed, and the symbols that it found there."""

    file: InputFile
    reader: Process
    entries: list[Entry]


class Unit:
    """Files that are compiled together. One that is `alone` is compiled as if without LTO."""

    def __init__(self, reader: Process, *, alone: bool) -> None:
        self.reader = reader
        self.alone = alone
        self.members: list[Bytecode] = []
        # What the plugin must see, in link order: the members, and objects that gcc leaves
        # unclaimed but whose code for an accelerator it compiles.
        self.offers: dict[InputFile, Extent] = {}


class Product(NamedTuple):
    """What a plugin adds to the link: the bytes of files, and libraries to search."""

    files: list[bytes]
    libraries: list[bytes]
    library_paths: list[bytes]


class Process:
    """One plugin, loaded by `host`. It can compile once, and only all that it has claimed."""

    def __init__(self, path: bytes, arguments: list[bytes], plugins: Plugins) -> None:
        require_linux("link-time optimisation")
        self.path, self.arguments = path, arguments
        self.is_llvm = path.endswith(LLVM_PLUGIN)
        self.offered: list[Extent] = []
        self.log = plugins.enter_context(tempfile.TemporaryFile(dir=plugins.folder))  # noqa: SIM115
        self.child = subprocess.Popen(
            [sys.executable, "-IS", HOST],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**os.environ, "TMPDIR": plugins.folder},
            close_fds=False,  # gcc takes part in make's jobserver through inherited descriptors.
            process_group=0,
        )
        plugins.callback(self.stop)
        output, kind = plugins.options.output or b"a.out", output_kind(plugins.options)
        problem = "cannot load this LTO plugin"
        self.ask(problem, show(path), "start", path, arguments, output, kind)

    def ask(self, problem: str, place: str, *request: object) -> Any:
        assert self.child.stdin and self.child.stdout
        try:
            self.child.stdin.write(marshal.dumps(request))  # type: ignore[arg-type]
            self.child.stdin.flush()
            # Python 3.11.2's `marshal.load` would turn a signal's exception into an EOFError.
            size = int.from_bytes(self.child.stdout.read(8))
            return marshal.loads(self.child.stdout.read(size))
        except (EOFError, BrokenPipeError):
            raise self.failure(problem, place) from None

    def failure(self, problem: str, place: str) -> LinkError:
        self.stop()
        status, notes = self.child.returncode, self.said()
        if status < 0:
            notes.append(f"the plugin was ended by a signal: {signal.strsignal(-status)}")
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
            if self.child.returncode:
                raise

    def stop(self) -> None:
        """End the plugin, and with it any compiler that an interrupted link leaves running."""
        if self.child.returncode is None:
            with suppress(ProcessLookupError, BrokenPipeError), self.child:
                os.killpg(self.child.pid, signal.SIGKILL)


class Plugins(ExitStack):
    """A context, which leaves no process and no temporary file behind."""

    def __init__(self, options: Options, outcome: Outcome) -> None:
        super().__init__()
        self.options, self.outcome = options, outcome
        self.readers: dict[bytes, Process] = {}
        self.installed = b""  # LLVM's plugin, once it has been looked for.
        self.copies = 0
        try:
            folder = tempfile.TemporaryDirectory(prefix="fitlink-", ignore_cleanup_errors=True)
        except OSError as cause:
            raise failure("write", "a temporary folder", cause) from None
        self.folder = self.enter_context(folder)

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
    folders = glob.glob(b"*", root_dir=os.path.join(os.path.dirname(plugin), b"clang"))
    majors = (name.partition(b".")[0] for name in folders)
    return max(map(int, filter(bytes.isdigit, majors)), default=0)
