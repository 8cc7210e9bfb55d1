"""32-bit Arm, from Armv4T to Armv8, for firmware and for Linux (AAELF32).

There are two instruction sets. The M profile has only Thumb, and the others also have A32. What
the core can do decides how a call changes between them and which veneers it may use, and it follows
from the objects' build attributes. Nothing in an object says that it is for Linux, so the C library
decides that, or else the -m option that compilers pass.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import contents_of
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.bytes import starts_with, to_bytes
from cython.cimports.fitlink.native.types import Index, Span, u32
from cython.cimports.fitlink.targets.arm import constants as arm

from fitlink.diagnostics import foreign_input
from fitlink.model.files import InputFile, Library
from fitlink.model.options import Options
from fitlink.model.statements import OutputSection, Segment
from fitlink.targets.arm.attributes import Attributes
from fitlink.targets.arm.exidx import PT_ARM_EXIDX, SHT_ARM_EXIDX, UnwindIndex
from fitlink.targets.arm.relocations import make_table
from fitlink.targets.arm.relocator import ArmRelocator
from fitlink.targets.base import Stub, Target, system_folders, uses_system_libraries
from fitlink.targets.cpus import ArmCpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.statements import Statement
    from fitlink.targets.arm.cmse import Gateways
    from fitlink.targets.islands import StubChooser

SHT_ARM_ATTRIBUTES = cython.declare(u32, 0x7000_0003)
LINUX = b"armelf_linux_eabi"

# e_flags. Version 4 of the ABI is a draft of version 5.
EABI_VERSION, EABI_VERSION_4, EABI_VERSION_5 = 0xFF00_0000, 0x0400_0000, 0x0500_0000
HAS_ENTRY, SOFT_FLOAT, HARD_FLOAT = 0x2, 0x200, 0x400
OS_ABI = 7  # In e_ident.
OS_ABIS = (elf.ELFOSABI_NONE, 3, 64)  # The others are GNU's extensions, and Arm's symbol versions.


class Arm(Target):
    cpu = ArmCpu()
    relocator_class = ArmRelocator
    relocator: ArmRelocator
    relocations = make_table()
    problems = {
        arm.WRONG_STATE: (
            "wrong-state",
            "{kind} against {name} cannot change from Thumb to A32 code",
            "use bl or b.w, which can go through a veneer",
        ),
        arm.NO_VENEER: (
            "wrong-state",
            "{kind} against {name} needs a veneer, and none can be put within its reach",
            "split the section with -ffunction-sections, or do not make it execute-only",
        ),
        arm.LEFT_OVER: (
            "out-of-range",
            "{kind} against {name} is out of range: its instructions cannot hold {value}",
            "",
        ),
    }

    known_flags = EABI_VERSION | HAS_ENTRY | SOFT_FLOAT | HARD_FLOAT
    library_paths = (
        *system_folders(b"lib/arm-linux-gnueabihf", b"lib"),
        b"=/usr/arm-linux-gnueabihf/lib",
    )
    load_types = {
        kinds.DYN_SYMBOL: cpu.pointer_type,
        kinds.DYN_DESCRIPTOR: 13,
        kinds.DYN_MODULE: 17,
        kinds.DYN_DTP_OFFSET: 18,
        kinds.DYN_TP_OFFSET: 19,
        kinds.DYN_COPY: 20,
        kinds.DYN_GOT: 21,
        kinds.DYN_JUMP_SLOT: 22,
        kinds.DYN_RELATIVE: cpu.relative_type,
        kinds.DYN_INDIRECT: 160,
    }
    plt_table_takes_ifuncs = False
    thread_block = 8
    has_thunks = True
    branch_biases = {
        **dict.fromkeys((arm.PC24, arm.PLT32, arm.CALL, arm.JUMP24, arm.TLS_CALL), 8),
        **dict.fromkeys((arm.THM_CALL, arm.THM_JUMP24, arm.THM_JUMP19, arm.THM_TLS_CALL), 4),
    }
    attributes_section = (b".ARM.attributes", SHT_ARM_ATTRIBUTES)
    # ldr r3, [pc, #4]; add r3, pc; ldmia r3!, {r0, r1, r2}; bx r2; .word table - . + 2
    registration = Stub(
        "014b 7b44 07cb 1047 02000000", (8, arm.REL32, "symbol", 0), labels=[(0, b"$t"), (8, b"$d")]
    )

    gateways: "Gateways | None" = None

    @classmethod
    def is_hosted(cls, graph: Graph, options: Options) -> bool:
        """Boot loaders and loadable modules use -pie too, so that says nothing."""
        return options.shared or uses_system_libraries(graph)

    @classmethod
    def defaults_to_bare_metal(cls, options: Options) -> bool:
        return options.emulation != LINUX or options.plan is not None

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        options = self.options
        for file in objects:
            self._check_abi(file)
        self.core = core = Attributes(self, objects)
        if self.relocator.dynamic:
            core.check_libraries(_libraries(self.graph))
        self.flags = EABI_VERSION_5 | (HARD_FLOAT if core.hard_float else SOFT_FLOAT)
        self.attributes = core.to_bytes()
        self.image_base = 0x8000 if options.bare_metal else 0x10000
        self.interpreter = b"/lib/ld-linux-armhf.so.3" if core.hard_float else b"/lib/ld-linux.so.3"
        self._configure_relocator()
        if self.relocator.dynamic or not core.thumb_only:
            self._choose_plt()
        self.index = UnwindIndex(self.graph, options.merge_exidx)
        entries = _secure_entries(self.graph)
        if (entries or options.in_implib or options.out_implib) and not options.relocatable:
            from fitlink.targets.arm.cmse import Gateways

            self.gateways = Gateways(self, entries, core.has_trustzone)

    def _configure_relocator(self) -> None:
        core, options = self.core, self.options
        fixes_bx = options.fix_v4bx and not options.relocatable
        if fixes_bx or not core.has_long_calls:
            self.relocations = make_table(has_long_calls=core.has_long_calls, fixes_bx=fixes_bx)
        # Linux's unwinder finds an exception's type through the GOT.
        emulation = options.emulation
        is_linux = emulation == LINUX if emulation else uses_system_libraries(self.graph)
        target2 = options.target2 or ("got-rel" if is_linux else "rel")
        self.relocator.configure(
            self.relocations, target2, thumb_only=core.thumb_only, uses_blx=core.uses_blx
        )

    def _choose_plt(self) -> None:
        from fitlink.targets.arm import plt

        if not self.core.thumb_only:
            self.plt_header = plt.A32_HEADER
            self.plt_entry = plt.A32_ENTRY if self.core.loads_switch_state else plt.V4T_ENTRY
        elif self.core.has_thumb2:
            self.plt_header, self.plt_entry = plt.THUMB_HEADER, plt.THUMB_ENTRY

    def _check_abi(self, file: InputFile) -> None:
        """The ABI before the EABI, and FDPIC, call functions in other ways."""
        version, os_abi = file.flags & EABI_VERSION, file.identity[OS_ABI]
        if version not in (EABI_VERSION_4, EABI_VERSION_5):
            found = f"version {version >> 24} of Arm's EABI, and not 4 or 5"
        elif os_abi not in OS_ABIS:
            found = f"the OS ABI {os_abi}, which is not supported"
        else:
            return
        if self.has_code(file):
            raise foreign_input(file, f"its code is built for {found}")

    def stub_chooser(self) -> "StubChooser":
        from fitlink.targets.arm.veneers import Veneers

        is_relative = self.options.pic_veneer or self.options.position_independent
        return Veneers(self.core, self.cpu.execute_only_flag, is_relative=is_relative)

    def adjust(self, outputs: list[OutputSection]) -> bool:
        data = [each for each in outputs if each.allocated and each.flags & elf.SHF_WRITE]
        self.relocator.static_base = min([each.address for each in data if each.size], default=0)
        if (self.gateways and self.gateways.place(outputs)) or self.index.edit(outputs):
            return True
        if self.gateways:
            self.gateways.check_reach()
        if not self.core.fixes_cortex_a8:
            return False
        from fitlink.targets.arm.errata import fix_erratum

        return fix_erratum(self, outputs)

    def finish(self) -> dict[bytes, bytes]:
        return self.gateways.finish() if self.gateways else {}

    def layout_extras(self) -> dict[str, list[Statement]]:
        from fitlink.script.default import provide, section, take

        index = section(
            b".ARM.exidx",
            provide(b"__exidx_start", hidden=True),
            take(b".ARM.exidx* .gnu.linkonce.armexidx.*"),
            provide(b"__exidx_end", hidden=True),
        )
        tables = section(b".ARM.extab", take(b".ARM.extab* .gnu.linkonce.armextab.*"))
        ends = (b"__bss_end__", b"_bss_end__", b"__end__")
        return {
            "after read-only data": [tables, index],
            "before zeros": [provide(b"__bss_start__")],
            "after the end": [provide(name) for name in ends],
        }

    def extra_segments(self, outputs: list[OutputSection]) -> list[Segment]:
        tables = [section for section in outputs if section.type == SHT_ARM_EXIDX]
        return [Segment(PT_ARM_EXIDX, tables[:1])] if tables else []


def _secure_entries(graph: Graph) -> list[int]:
    """The symbols by which compilers mark the functions that non-secure code may call."""
    entries = []
    number: Index
    for number in range(graph.symbol_count):
        symbol = graph.symbols + number
        if symbol.section >= kinds.FIRST_SECTION and starts_with(symbol.name, b"__acle_se_"):
            entries.append(number)
    return entries


def _libraries(graph: Graph) -> list[InputFile]:
    """The shared libraries, with their build attributes read."""
    libraries: list[InputFile] = [file for file in graph.files if isinstance(file, Library)]
    contents = cython.declare(Span)
    for file in libraries:
        view = cython.address(graph.objects[cython.cast(Index, file.number)].view)
        for i in range(view.section_count):
            if view.headers[i].type == SHT_ARM_ATTRIBUTES:
                contents_of(view, view.headers + i, cython.address(contents))
                file.attributes = to_bytes(contents.data, contents.size)
    return libraries
