"""What is known of each input file, beside its row in the tables."""

from __future__ import annotations

from fitlink.diagnostics import show


class BytecodeFound(Exception):
    """An input holds LTO bytecode. The link stops, and `fitlink.lto` loads the inputs anew."""


class InputFile:
    """An object, an archive member or a shared library."""

    def __init__(self, path: bytes, member: bytes = b"") -> None:
        self.path = path
        self.member = member
        self.number = 0
        self.flags = 0
        self.identity = b""  # e_ident
        self.extracted_for = 0  # The id of the symbol that pulled a member in,
        self.extracted_by = 0  # and the number of the file that wanted it.
        self.has_stack_note = False
        self.needs_executable_stack = False
        self.properties = b""  # .note.gnu.property,
        self.features: dict[int, int] = {}  # and the bits of each property in it.
        self.attributes = b""  # The processor's build attributes.

    @property
    def label(self) -> bytes:
        return b"".join((self.path, b"(", self.member, b")")) if self.member else self.path

    def __str__(self) -> str:
        return show(self.label)


class Library(InputFile):
    """A shared library."""

    def __init__(self, path: bytes, soname: bytes, *, as_needed: bool) -> None:
        super().__init__(path)
        self.soname = soname
        self.needed = not as_needed
        self.dependencies: list[bytes] = []
        self.version_names: dict[int, bytes] = {}
        self.required: list[int] = []  # The ids of the symbols that it cannot do without.
