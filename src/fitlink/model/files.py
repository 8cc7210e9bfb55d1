"""What is known of each input file, beside its row in the tables."""

from cython.cimports.fitlink.native.types import Span

from fitlink.diagnostics import show


class BytecodeFound(Exception):
    """An input holds LTO bytecode. The link stops, and `fitlink.lto` loads the inputs anew."""


class LibrariesFound(Exception):
    """An object names libraries, which have been added to the options. The link starts again."""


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

    def __init__(self, path: bytes, soname: bytes) -> None:
        super().__init__(path)
        self.soname = soname
        self.run_path = b""
        self.audit = b""
        self.needed = False
        self.turn = 0  # Which of the command line's mentions of libraries made it needed.
        self.reasons: list[int] = []  # The symbols that made it needed, under --as-needed.
        self.dependencies: list[bytes] = []
        self.versions: Span  # .gnu.version
        self.version_names: dict[int, bytes] = {}  # The versions that it defines, by number,
        self.versioned_needs: dict[int, bytes] = {}  # and those that it imports.
        self.required: list[int] = []  # The ids of the symbols that it cannot do without.
