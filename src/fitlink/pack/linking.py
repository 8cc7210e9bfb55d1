"""The links that packing needs: host libraries and GPU code objects."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from fitlink.api.linking import add_arguments, add_input, link, link_with_options, make_options
from fitlink.diagnostics import Diagnostic
from fitlink.files import failure, is_stream, with_draft
from fitlink.model.options import Options
from fitlink.model.outcome import Outcome
from fitlink.native.host import LINUX_MACHINE
from fitlink.pack.machines import is_elf, machine_of
from fitlink.pack.runtime import SystemLibraries, start_object
from fitlink.parameters import Output, Source
from fitlink.targets.cpus import CPUS

if TYPE_CHECKING:
    from fitlink.pack.blob import Blob

LIBRARY_ARGUMENTS = ("-shared", "--eh-frame-hdr", "--as-needed", "-znoexecstack")
REPORT_UNDEFINED = (
    "--no-undefined",
    "--warn-unresolved-symbols",
    "--no-demangle",
    "--error-limit=0",
)
LARGEST_IN_MEMORY = 16 << 20


class LibraryLink:
    """The link of a host library. Relative names of inputs are taken from `folder`.

    With `is_provided`, a symbol may be left undefined only if that function says that the loading
    process has it. It is also told whether the library is for this computer.
    """

    def __init__(
        self, folder: str = "", is_provided: Callable[[str, bool], bool] | None = None
    ) -> None:
        self.folder, self.is_provided = folder, is_provided
        self.before: Sequence[str] = ()  # The arguments on each side of the objects.
        self.after: Sequence[str] = ()
        self.start_object = b""
        self.labels: dict[int, bytes] = {}  # What messages call the objects at these positions.
        self.system_libraries: Sequence[str] = ()  # Every program maps these, so a link may too.

    def add_runtime(self, objects: Sequence[Source]) -> None:
        """Stand in for a compiler driver."""
        like = next(filter(is_elf, objects), None)
        machine = None if like is None else machine_of(like)
        if machine is None or (machine.number, machine.word_size) not in CPUS:
            return  # The link says what is wrong with them.
        system = SystemLibraries(machine)
        self.after, self.start_object = system.arguments(), start_object(machine)
        self.system_libraries = system.paths
        if not system.paths:
            self.is_provided = None  # Nothing says which names the target's C library has.

    def run(self, objects: Sequence[Source], output: Output, scratch: bytes = b"") -> bytes | None:
        """`scratch` is an input of our own making, which is safe to map."""
        check = REPORT_UNDEFINED if self.is_provided else ()
        if self.folder:
            objects = [os.path.abspath(each) if isinstance(each, str) else each for each in objects]
        words = [*LIBRARY_ARGUMENTS, *check, *self.before]
        options = make_options(objects, words, labels=self.labels)
        add_arguments(self.after, options)
        if self.start_object:
            add_arguments(["--start-lib"], options)
            add_input("file", b"<start object>", self.start_object, options)
            add_arguments(["--end-lib"], options)
        if output is not None:
            add_arguments(["-o", output], options)
        if self.folder:
            options.chroot, options.chroot_folder = b"/", os.fsencode(os.path.abspath(self.folder))
        options.mapped_inputs = (scratch, *map(os.fsencode, self.system_libraries))
        image = link_with_options(options, lambda: self._outcome(options, objects)).image
        return bytes(image or b"") if output is None else None

    def _outcome(self, options: Options, objects: Sequence[Source]) -> Outcome:
        like = next(filter(is_elf, objects), None)
        if not (is_provided := self.is_provided) or like is None:
            return Outcome(options)
        machine = machine_of(like)
        cpu = CPUS.get((machine.number, machine.word_size))
        is_native = cpu is not None and cpu.host == LINUX_MACHINE and not options.sysroot
        return LoadableOutcome(options, lambda name: is_provided(name, is_native))


class LoadableOutcome(Outcome):
    """Turns the warning of an undefined symbol into an error, unless the symbol is provided."""

    def __init__(self, options: Options, is_provided: Callable[[str], bool]) -> None:
        super().__init__(options)
        self.is_provided = is_provided

    def add(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            if diagnostic.code == "undefined-symbol" and diagnostic.severity == "warning":
                if self.is_provided(str(diagnostic.facts["symbol"])):
                    continue
                diagnostic.severity = "error"
                diagnostic.notes.append("if it is loaded before this library, pass -Wl,-z,undefs")
            super().add([diagnostic])


def link_with_blob(inputs: Sequence[Source], packed: Blob, output: Output) -> bytes | None:
    """A large object passes through a file beside the output, so that memory stays small."""
    library = LibraryLink()
    library.add_runtime(inputs)
    if output is None or packed.size <= LARGEST_IN_MEMORY:
        return library.run([*inputs, bytes(packed)], output)

    def link_draft(draft: bytes) -> bytes | None:
        return library.run([*inputs, os.fsdecode(draft)], output, scratch=draft)

    neighbour = tempfile.gettempdirb() + b"/" if is_stream(output) else os.fsencode(output)
    try:
        return with_draft(neighbour, packed.write_to, link_draft)
    except OSError as cause:
        raise failure("write", output, cause) from None


def link_code_object(objects: Sequence[bytes], arguments: Sequence[str] = ()) -> bytes:
    """Link for an AMD GPU, whose loader would give only an opaque error for an undefined symbol."""
    return bytes(link(list(objects), args=["-shared", "--no-undefined", *arguments]).image)
