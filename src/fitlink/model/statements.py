"""The tree that describes a layout. A script and the default layout both become one.

An output section is a statement of this tree, and also holds the results of laying it out.
"""

from __future__ import annotations

from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.streams import Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

    from fitlink.model.handles import SectionHandle
    from fitlink.model.options import Input

    # A number, a symbol's name (b"." is the location counter), or (operator, operand, ...).
    # Functions are operators named as in the script language, such as ("ADDR", b".text").
    Expression: TypeAlias = int | bytes | tuple[Any, ...]
    Command: TypeAlias = "Assignment | Assertion | Rule | Data | Fill"
    Statement: TypeAlias = "Assignment | Assertion | OutputSection"

DOT = b"."
DISCARD = b"/DISCARD/"


class Assignment:
    def __init__(
        self,
        name: bytes,
        value: Expression,
        place: str = "",
        *,
        provide: bool = False,
        hidden: bool = False,
    ) -> None:
        self.name = name
        self.value = value
        self.place = place
        self.provide = provide
        self.hidden = hidden
        self.active = not provide  # PROVIDE takes effect only if something needs the symbol.
        self.result = 0  # What the last layout pass assigned, for the map.


class Assertion:
    def __init__(self, condition: Expression, message: bytes, place: str) -> None:
        self.condition = condition
        self.message = message
        self.place = place


class Data:
    """BYTE, SHORT, LONG or QUAD."""

    def __init__(self, size: int, value: Expression, place: str) -> None:
        self.size = size
        self.value = value
        self.place = place
        self.address = self.result = 0  # What the last layout pass found, for the map.


class Fill:
    """The pattern for gaps: the bytes of a plain hexadecimal number, or four of an expression."""

    def __init__(self, value: Expression, pattern: bytes, place: str) -> None:
        self.value = value
        self.pattern = pattern
        self.place = place


class Selector:
    """A glob for section names.

    `sort` holds "name", "alignment", "priority", "none" or "reverse", the outermost first.
    """

    def __init__(
        self, glob: bytes, sort: tuple[str, ...] = (), excluded: tuple[bytes, ...] = ()
    ) -> None:
        self.glob = glob
        self.sort = sort
        self.excluded = excluded


class Rule:
    """An input section description: `file(selectors)`."""

    def __init__(
        self, selectors: list[Selector], file: bytes = b"*", *, keep: bool = False
    ) -> None:
        self.selectors = selectors
        self.file = file
        self.keep = keep
        self.file_sort: tuple[str, ...] = ()
        self.excluded: tuple[bytes, ...] = ()
        self.with_flags = 0
        self.without_flags = 0
        self.members: Members  # Once sections have been gathered.
        self.place = ""


class Region:
    """A MEMORY region. `accepts` and `rejects` are its attribute letters, before and after `!`."""

    def __init__(self, name: bytes, origin: Expression, length: Expression, place: str) -> None:
        self.name = name
        self.origin_expression = origin
        self.length_expression = length
        self.place = place
        self.accepts = ""
        self.rejects = ""
        self.origin = 0
        self.length = 0
        self.next = 0  # Its first free address.


class OutputSection:
    def __init__(self, name: bytes, commands: list[Command]) -> None:
        self.name = name
        self.commands = commands
        self.stream: Stream | None = None
        self.literals: list[tuple[int, int, bytes]] = []  # Address, size and repeating pattern.

        # What the script says.
        self.place = ""
        self.start: Expression | None = None
        self.load_start: Expression | None = None
        self.align: Expression | None = None
        self.subalign: Expression | None = None
        self.align_with_input = False
        self.region_name: bytes | None = None
        self.load_region_name: bytes | None = None
        self.segment_names: list[bytes] | None = None
        self.fill: Fill | None = None
        self.kind = ""  # "NOLOAD", "INFO" (not allocated) or "READONLY"
        self.forced_type: int | None = None
        self.constraint = ""  # "ONLY_IF_RO" or "ONLY_IF_RW"
        self.overlay: list[OutputSection] | None = None  # All the sections of its OVERLAY.
        self.orphan = False
        self.is_apart = False  # A plan gives it an address of its own, so no orphan may follow it.

        # What the link finds.
        self.number = 0  # Its position among all output sections, from 1.
        self.anchor = 0  # A row of the section table at its start, for symbols to be relative to.
        self.index = 0  # Its section header, or 0 if it is left out.
        self.present = False
        self.type = elf.SHT_NULL
        self.flags = 0
        self.input_alignment = 1
        self.alignment = 1
        self.entry_size = 0
        self.first_input = 0
        self.input_count = 0
        self.has_unwind_tables = False
        self.has_mergeable = False
        self.has_link_order = False
        self.has_data = False  # It has bytes that are neither code nor zeros.
        self.was_loaded = False  # It is (INFO), and has inputs with bytes that were to be loaded.
        self.reserves = False  # Whether moving the location counter has made room in it.
        self.address = 0
        self.load_address = 0
        self.size = 0
        self.offset = 0
        self.in_segment = False
        self.region: Region | None = None
        self.load_region: Region | None = None

    @property
    def rules(self) -> list[Rule]:
        return [command for command in self.commands if isinstance(command, Rule)]

    def inputs(self) -> list[SectionHandle]:
        return [section for rule in self.rules for section in rule.members.handles()]

    @property
    def allocated(self) -> bool:
        return bool(self.flags & elf.SHF_ALLOC)

    @property
    def in_memory(self) -> bool:
        return bool(self.present and self.flags & elf.SHF_ALLOC)

    @property
    def stored(self) -> bool:
        """Whether it has bytes in the file."""
        return self.type != elf.SHT_NOBITS

    @property
    def extent(self) -> int:
        """The addresses it takes up. Zeroed thread-local data exists only in each thread's copy."""
        return 0 if self.type == elf.SHT_NOBITS and self.flags & elf.SHF_TLS else self.size


class Segment:
    """A program header: from PHDRS, or made up by the linker."""

    def __init__(
        self, kind: int, sections: list[OutputSection] | None = None, flags: int | None = None
    ) -> None:
        self.type = kind
        self.sections = sections or []
        self.forced_flags = flags
        self.name = b""
        self.place = ""
        self.flags_expression: Expression | None = None
        self.load_start: Expression | None = None
        self.forced_load_address: int | None = None
        self.has_file_header = False
        self.has_program_headers = False
        self.flags = 0
        self.offset = 0
        self.address = 0
        self.load_address = 0
        self.file_size = 0
        self.size = 0
        self.alignment = 1


class Insertion:
    def __init__(self, statements: list[Statement], target: bytes, after: bool, place: str) -> None:
        self.statements = statements
        self.target = target
        self.after = after
        self.place = place


class Version:
    """A node of a version script. A pattern is a tuple: its glob, is quoted, is C++."""

    def __init__(self, name: bytes, place: str) -> None:
        self.name = name
        self.place = place
        self.parents: list[bytes] = []
        self.exported: list[tuple[bytes, bool, bool]] = []
        self.local: list[tuple[bytes, bool, bool]] = []


class Script:
    """All that the scripts of one link say."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.replaces_default = False
        self.insertions: list[Insertion] = []
        self.overwrites: list[OutputSection] = []
        self.regions: dict[bytes, Region] = {}  # By name and by alias.
        self.memories: list[Region] = []  # From a plan. These report usage, and place nothing.
        self.segments: list[Segment] | None = None
        self.versions: list[Version] = []
        self.entry: bytes | None = None
        self.externs: list[bytes] = []
        self.startup: list[Input] = []
        self.named_files: dict[bytes, list[Rule]] = {}  # The rules that name each with no wildcard.
        # NOCROSSREFS: the sections, whether only references to the first are banned, and the place.
        self.cross_reference_bans: list[tuple[list[bytes], bool, str]] = []
        self.sane_expressions = False
        self.texts: dict[str, bytes] = {}  # By path, for errors to quote.

    def outputs(self) -> list[OutputSection]:
        return [statement for statement in self.statements if isinstance(statement, OutputSection)]

    def assigned_names(self) -> list[bytes]:
        inserted = [
            statement for insertion in self.insertions for statement in insertion.statements
        ]
        statements = flatten([*self.statements, *inserted, *self.overwrites])
        return [
            each.name for each in statements if isinstance(each, Assignment) and each.name != DOT
        ]


def flatten(statements: list[Statement]) -> list[Statement | Command]:
    """The statements in order, each output section followed by its commands."""
    flat: list[Statement | Command] = []
    for statement in statements:
        flat.append(statement)
        if isinstance(statement, OutputSection):
            flat += statement.commands
    return flat
