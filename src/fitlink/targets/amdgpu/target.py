"""AMD's GPUs (LLVM's "User Guide for AMDGPU Backend", "ELF Code Object").

A code object is a shared library that the GPU's runtime loads. The runtime checks e_flags against
the device, reads each kernel's arguments from the notes, and finds its descriptor, NAME.kd, among
the dynamic symbols. A descriptor holds the distance to its code, which is an ordinary relocation.

Code forms an address by adding two 32-bit halves to the program counter, so everything is in reach.
There is no PLT and no thread-local data.
"""

from __future__ import annotations

from fitlink.diagnostics import LinkError, foreign_input
from fitlink.model import kinds
from fitlink.model.files import Library
from fitlink.targets.base import Target
from fitlink.targets.cpus import AmdgpuCpu
from fitlink.targets.relocate import ANY, Relocator, Table, either, signed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from fitlink.model.files import InputFile

ABS64, RELATIVE64, REL16 = 3, 13, 14

OS_ABI = slice(7, 9)  # In e_ident, with the ABI's version.
HSA = 64
RUNTIMES = {0: "no runtime", HSA: "amdhsa", 65: "amdpal", 66: "mesa3d"}
FIRST_WITH_SETTINGS, LATEST_VERSION = 2, 4  # The ABI versions of code objects V4 and V6.

# e_flags. From V4, each feature has two bits: not supported, any, off or on.
PROCESSOR, SETTINGS, GENERIC_VERSION = 0xFF, 0xF00, 0xFF00_0000
FEATURES = {"xnack": 8, "sramecc": 10}
EITHER_WAY, OFF, ON = 1, 2, 3
FIRST_PROCESSOR = 0x20
PROCESSORS = """
    600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906
    908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a
    940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - 1201 950
    - 9-generic 10-1-generic 10-3-generic 11-generic 1152 - - 1153 12-generic 1251 - - - -
    9-4-generic
"""


def _table() -> Table:
    table = Table("R_AMDGPU_", REL16 + 1, REL16 + 1)
    add = table.add
    zero, place = kinds.FROM_ZERO, kinds.FROM_PLACE
    low, high = ((0, 32, 0),), ((32, 32, 0),)
    add(0, "NONE", kinds.NOTHING)
    add(1, "ABS32_LO", kinds.SYMBOL, zero, 4, ANY, low)
    add(2, "ABS32_HI", kinds.SYMBOL, zero, 4, ANY, high)
    add(ABS64, "ABS64", kinds.SYMBOL, zero, 8)
    add(4, "REL32", kinds.SYMBOL, place, 4, signed(32))
    add(5, "REL64", kinds.SYMBOL, place, 8)
    add(6, "ABS32", kinds.SYMBOL, zero, 4, either(32))
    add(7, "GOTPCREL", kinds.GOT_SLOT, place, 4, signed(32))
    add(8, "GOTPCREL32_LO", kinds.GOT_SLOT, place, 4, ANY, low)
    add(9, "GOTPCREL32_HI", kinds.GOT_SLOT, place, 4, ANY, high)
    add(10, "REL32_LO", kinds.SYMBOL, place, 4, ANY, low)
    add(11, "REL32_HI", kinds.SYMBOL, place, 4, ANY, high)
    # A branch counts words from the next instruction.
    reach = (4 - (1 << 17), 1 << 17)
    add(REL16, "REL16", kinds.SYMBOL, place, 2, reach, ((2, 16, 0),), alignment=4, bias=-4)
    return table


class Amdgpu(Target):
    cpu = AmdgpuCpu()
    relocator_class = Relocator
    relocations = _table()

    known_flags = PROCESSOR | SETTINGS | GENERIC_VERSION
    relro = False  # The runtime copies all segments into one allocation, and protects no part.
    keeps_labels = False
    load_types = {kinds.DYN_SYMBOL: ABS64, kinds.DYN_GOT: ABS64, kinds.DYN_RELATIVE: RELATIVE64}

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        """An object that names no processor may hold only data: its code would be an old GPU's.

        Nothing else here depends on the processor, so one that has no name yet is linked too.
        """
        compiled = [file for file in objects if file.flags & PROCESSOR or self.has_code(file)]
        if not compiled:
            return
        first = compiled[0]
        self.os_abi, self.flags = first.identity[OS_ABI], first.flags
        runtime, version = self.os_abi
        if runtime not in RUNTIMES or version > (LATEST_VERSION if runtime == HSA else 0):
            raise foreign_input(first, f"built for {_runtime(first)}, which is not supported")
        libraries = [each for each in self.graph.files if isinstance(each, Library) and each.needed]
        _require_agreement(libraries, first, PROCESSOR, 0)
        for file in compiled:
            if file.identity[OS_ABI] != self.os_abi:
                raise _conflict(file, _runtime(file), first, _runtime(first))
        shifts = FEATURES.values() if _has_settings(first) else ()
        _require_agreement(compiled, first, ~sum(3 << shift for shift in shifts), None)
        for shift in shifts:
            chooser = next((file for file in compiled if file.flags >> shift & 3 >= OFF), first)
            self.flags = self.flags & ~(3 << shift) | chooser.flags & 3 << shift
            _require_agreement(compiled, chooser, 3 << shift, EITHER_WAY << shift)


def _require_agreement(
    files: Iterable[InputFile], model: InputFile, mask: int, neutral: int | None
) -> None:
    for file in files:
        if file.flags & mask not in (model.flags & mask, neutral):
            names = _target_id(file), _target_id(model)
            if names[0] == names[1]:
                names = f"{names[0]} ({file.flags:#x})", f"{names[1]} ({model.flags:#x})"
            raise _conflict(file, names[0], model, names[1])


def _conflict(file: InputFile, found: str, other: InputFile, expected: str) -> LinkError:
    advice = "link a code object for each, and join them with `fitlink fatbin create`"
    return foreign_input(file, f"built for {found}, but {other} is for {expected}", advice)


def _has_settings(file: InputFile) -> bool:
    runtime, version = file.identity[OS_ABI]
    return runtime == HSA and version >= FIRST_WITH_SETTINGS


def _runtime(file: InputFile) -> str:
    runtime, version = file.identity[OS_ABI]
    name = RUNTIMES.get(runtime, f"OS ABI {runtime}")
    if runtime == HSA:
        return f"{name} code object version {version + 2}"
    return f"{name}, version {version}" if version else name


def _target_id(file: InputFile) -> str:
    """The name that --offload-arch takes, such as gfx90a:xnack+."""
    number = file.flags & PROCESSOR
    if not number:
        return "no processor (without -mcpu)"
    known = dict(enumerate(PROCESSORS.split(), FIRST_PROCESSOR)).get(number, "-")
    name = f"processor {number:#x}" if known == "-" else f"gfx{known}"
    if _has_settings(file):
        for feature, shift in sorted(FEATURES.items()):
            name += {OFF: f":{feature}-", ON: f":{feature}+"}.get(file.flags >> shift & 3, "")
    return name
