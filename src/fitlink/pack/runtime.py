"""What a compiler driver would add to the link of a shared library, found without one.

That is the system's C, maths and C++ libraries, the compiler's helper routines, and the one thing
that a library needs of the start files, which is `__dso_handle`. Each is used only if the objects
refer to it. Naming a library also binds its symbols at their current versions: glibc gives a
reference with no version the oldest one, which for `logf` is a slower wrapper.
"""

import glob
import os
import re
from collections.abc import Iterator

from fitlink.elf import constants as elf
from fitlink.elf.layouts import MAGIC
from fitlink.elf.object_writer import STACK_NOTE, Machine, ObjectWriter
from fitlink.pack.objects import WRITABLE, add_call, start_of
from fitlink.targets import target_class
from fitlink.targets.cpus import CPUS

C_LIBRARY = "libc.so.6"
# In a driver's order. These are the names that a system has even without its development files.
LIBRARIES = (
    *("libstdc++.so.6", "libm.so.6", "libmvec.so.1", "libgcc.a", "libgcc_s.so.1"),
    *(C_LIBRARY, "libc_nonshared.a", "libpthread.so.0", "libdl.so.2"),
    # The loader defines `__tls_get_addr`, and on some machines the stack protector's guard.
    *("ld-linux-x86-64.so.2", "ld-linux.so.2", "ld-linux-aarch64.so.1", "ld-linux-armhf.so.3"),
    "ld-linux-riscv64-lp64d.so.1",
)
COMPILER_FOLDERS = ("/usr/lib/gcc", "/usr/lib64/gcc", "/usr/lib/gcc-cross")
CLASS_AT, MACHINE_AT = 4, 18  # In the file header.


class SystemLibraries:
    """Those that are installed for one machine. There may be none, as for most cross links."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.cpu = CPUS[machine.number, machine.word_size]
        standard = target_class(machine.number, machine.word_size).library_paths
        self.compiler_folders = sorted(self._compiler_folders(), key=_version, reverse=True)[:1]
        folders = [*self.compiler_folders, *(os.fsdecode(each[1:]) for each in standard)]
        self.folders = list(filter(os.path.isdir, folders))
        self.paths = list(filter(None, map(self._find, LIBRARIES))) if self._find(C_LIBRARY) else []

    def arguments(self) -> list[str]:
        """For the end of a link. Arm's default emulation is for bare metal, so one is named."""
        emulations = [f"-m{name.decode()}" for name in self.cpu.emulations if b"linux" in name]
        folders = [f"-L{folder}" for folder in self.compiler_folders]
        return [
            *emulations,
            *folders,
            "--as-needed",
            "--no-whole-archive",
            "-Bdynamic",
            *self.paths,
        ]

    def _compiler_folders(self) -> Iterator[str]:
        for root in COMPILER_FOLDERS:
            for archive in glob.glob(f"{root}/*linux*/*/libgcc.a"):
                if re.fullmatch(self.cpu.triples, archive.replace(os.sep, "/").split("/")[-3]):
                    yield os.path.dirname(archive)

    def _find(self, name: str) -> str | None:
        return next(filter(self._suits, (f"{folder}/{name}" for folder in self.folders)), None)

    def _suits(self, path: str) -> bool:
        """A folder such as /usr/lib is searched for every machine, and may hold this computer's."""
        if not os.access(path, os.R_OK):
            return False
        with open(path, "rb") as file:
            head = file.read(MACHINE_AT + 2)
        if not head.startswith(MAGIC):
            return path.endswith(".a")
        found = int.from_bytes(head[MACHINE_AT:], "little"), 4 * head[CLASS_AT]
        return found == (self.machine.number, self.machine.word_size)


def _version(folder: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", os.path.basename(folder))]


def start_object(machine: Machine) -> bytes:
    """Defines `__dso_handle`, and runs the destructors that were registered with it on unloading.

    The Itanium C++ ABI describes this under "DSO Object Destruction API".
    """
    writer, word = ObjectWriter(machine), machine.word_size
    writer.add_section(STACK_NOTE, 0, 1)
    handle = writer.add_section(b".data.rel.ro.dso_handle", WRITABLE, word, bytes(word))
    pointer_type = CPUS[machine.number, word].pointer_type
    writer.add_relocations(handle, [(0, pointer_type, start_of(writer, handle), 0)])
    add_call(writer, b"run_destructors", b"__cxa_finalize", (handle, handle), elf.SHT_FINI_ARRAY)
    writer.add_symbol(b"__dso_handle", handle, 0, word, elf.STT_OBJECT, visibility=elf.STV_HIDDEN)
    return writer.to_bytes()
