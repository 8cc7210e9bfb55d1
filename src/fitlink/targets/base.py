"""What a processor's ABI says, beside its relocations. Passes ask it, and never test for one."""

from __future__ import annotations

from fitlink.diagnostics import error, foreign_input
from fitlink.elf import constants as elf
from fitlink.model.files import Library
from fitlink.model.handles import find_symbol, sections_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from fitlink.diagnostics import Diagnostic
    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.statements import OutputSection, Segment, Statement
    from fitlink.targets.cpus import Cpu
    from fitlink.targets.relocate import Relocator, Table

LIBC_STARTS = (b"__libc_start_main", b"__libc_init")


def uses_system_libraries(graph: Graph) -> bool:
    """Whether the inputs have an operating system's C library, or any shared library."""
    starts = any(find_symbol(graph, name) for name in LIBC_STARTS)
    return starts or any(isinstance(file, Library) for file in graph.files)


def system_folders(*names: bytes) -> tuple[bytes, ...]:
    """GNU ld's search path: each of these folders under /usr/local, / and /usr in the sysroot."""
    roots = (b"/usr/local", b"", b"/usr")
    return tuple(b"=%s/%s" % (root, name) for name in names for root in roots)


def signed(bits: int) -> tuple[int, int]:
    return -(1 << bits - 1), (1 << bits - 1) - 1


def unsigned(bits: int) -> tuple[int, int]:
    return 0, (1 << bits) - 1


def either(bits: int) -> tuple[int, int]:
    """The range of a field that may be read as signed or as unsigned."""
    return signed(bits)[0], unsigned(bits)[1]


class Stub:
    """A piece of code that the linker adds, with its relocations.

    Each is (offset, type, what it refers to, addend). That is "symbol", for which the stub is made;
    "start", the stub itself; "slots", the start of .got.plt; "header", the start of .plt; or
    "tail". `labels` are mapping symbols. `unwind` is DWARF's call frame instructions for a part of
    the PLT. `code_bit` is what its address has added to it: 1 if it starts in Thumb.
    """

    def __init__(
        self,
        code: str,
        *relocations: tuple[int, int, str, int],
        labels: Sequence[tuple[int, bytes]] = (),
        unwind: str = "",
        code_bit: int = 0,
    ) -> None:
        self.code_bit = code_bit
        self.unwind = bytes.fromhex(unwind)
        self.code = bytes.fromhex(code)
        self.relocations = relocations
        self.labels = labels


class Target:
    """One link's view of a processor."""

    cpu: Cpu
    relocator_class: type[Relocator]
    relocations: Table
    # The code, the message and the advice for each problem that only its relocator reports.
    problems: Mapping[int, tuple[str, str, str]] = {}

    known_flags = 0  # In e_flags. An input with any other follows rules that we do not know.

    page_size = 0x1000
    common_page_size = 0x1000
    image_base = 0x400000
    always_bare_metal = False  # No operating system runs on it.
    needs_plan = False  # The default layout cannot serve it, since code has a memory to itself.
    loader_copies_zeros = False  # Whether a segment's zeros must be in the file.
    preset: str | None = None  # The plan's name for its memories.
    separate_code = False
    relro = True
    stack_needs_note = False  # Whether, by custom, an object with no note may run code there.
    library_paths: tuple[bytes, ...] = ()
    code_fill = 0  # The byte between input sections of code.
    shrinks_by = 0  # If relaxation deletes code, it does so in multiples of this.
    keeps_labels = True  # Whether .L symbols are output by default.

    # Dynamic linking. A target with no `load_types` links only statically.
    interpreter: bytes | None = None
    load_types: Mapping[int, int] = {}  # The relocation type for each of the DYN_ kinds.
    plt_header = Stub("")
    plt_entry: Stub | None = None
    plt_tail: Stub | None = None  # The rest of a header that is longer than an entry.
    plt_cie: Stub | None = None  # With the relocation of an FDE's start, if the PLT has any.
    lazy_offset: int | None = None  # Where in its entry an unbound slot points, if not the header.
    plt_table_takes_ifuncs = True  # Whether the dynamic linker accepts them in .rela.plt.
    allows_ifunc_noplt = False  # Whether a loader can redo a call's relocation.
    got_header = 0  # Words reserved at the start of .got,
    slots_header = 3  # and of .got.plt.
    got_base_is_slots = False  # Whether _GLOBAL_OFFSET_TABLE_ is .got.plt and not .got.

    # The bytes between the thread pointer and the thread's data, or None if the data lie below it.
    thread_block: int | None = None
    dtp_bias = 0
    descriptor_addend_word = 0  # Which of a TLS descriptor's two words holds a REL row's addend.

    reach = 0  # The size of image within which no short relocation fails, if data can be moved.

    short_call_reach = 0  # Of the smallest call that relaxation makes.
    has_thunks = False
    # By type, what a branch's addend lacks because the processor reads ahead.
    branch_biases: Mapping[int, int] = {}
    thunk_alignment = 4
    attributes_section: tuple[bytes, int] | None = None  # Its name and type.

    # For `pack`: code that jumps to the third pointer at "symbol", with the other two as arguments.
    registration: Stub | None = None
    # For `jit`: code that jumps to "symbol" with its first argument, 0 and the address "handle".
    at_exit: Stub | None = None

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph = graph
        cpu = self.cpu
        self.word_size, self.stack_alignment = cpu.word_size, cpu.stack_alignment
        # A target that links only statically has no dynamic tables, and its layout names RELA's.
        self.has_rel_tables = cpu.implicit_addends and bool(self.load_types)
        self.options = options
        self.relocator = self.relocator_class(graph, options, self.word_size, self.relocations)
        self.flags = 0
        self.os_abi = bytes([elf.ELFOSABI_NONE, 0])  # With the ABI's version.
        self.attributes = b""
        self.roots: list[int] = []  # The sections that the ABI keeps from garbage collection.
        self.diagnostics: list[Diagnostic] = []  # Reported with the problems of relocations.

    def check_flags(self) -> None:
        for file in self.graph.files:
            if unknown := file.flags & ~self.known_flags:
                problem = f"the flags {unknown:#x} (e_flags), which are not supported"
                raise foreign_input(file, f"its header has {problem}")

    def has_code(self, file: InputFile) -> bool:
        """An object of data alone, such as objcopy makes, need not say what processor it is for."""
        sections = sections_of(self.graph, file)
        return any(each.flags & elf.SHF_EXECINSTR and each.size for each in sections)

    @classmethod
    def is_hosted(cls, graph: Graph, options: Options) -> bool:
        """Whether these inputs are for an operating system or a run time to load."""
        return not cls.always_bare_metal

    @classmethod
    def defaults_to_bare_metal(cls, options: Options) -> bool:
        """Whether a link that is not hosted is for bare metal even if nothing places it."""
        return cls.always_bare_metal

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        """Check that the objects can work together, and set the output's flags and attributes.

        `properties` are the merged GNU properties, which this may change.
        """

    def layout_extras(self) -> dict[str, list[Statement]]:
        """Additions to the default layout, by the places that it names."""
        return {}

    def enlarge_stack_check(self, prologue: bytes) -> bytes | None:
        """If a function starts with a check of its split stack, one that asks for far more."""
        return None

    def may_fall_through(self, code: bytes) -> bool:
        """Whether a section's code may run on into the section that follows it."""
        return True

    def keep_alignments(self, outputs: list[OutputSection]) -> None:
        """In a partial link, mark the alignments that the final link's relaxation could undo."""

    def stub_chooser(self) -> Any:
        """If it `has_thunks`, its `islands.StubChooser`, made when a branch first needs one."""
        raise NotImplementedError

    def adjust(self, outputs: list[OutputSection]) -> bool:
        """Change whatever depends on addresses, and return whether the layout must be redone."""
        return False

    def finish(self) -> dict[bytes, bytes]:
        """Check the final layout, and return the files to write beside the output, by path."""
        if self.options.in_implib or self.options.out_implib:
            raise error("bad-option", "only Arm's TrustZone has import libraries")
        return {}

    def extra_segments(self, outputs: list[OutputSection]) -> list[Segment]:
        return []

    def dynamic_tags(self) -> list[tuple[int, int]]:
        return []
