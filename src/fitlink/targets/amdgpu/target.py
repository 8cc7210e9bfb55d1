"""AMD's GPUs (LLVM's "User Guide for AMDGPU Backend", "ELF Code Object").

A code object is a shared library that the GPU's runtime loads. The runtime checks e_flags against
the device, reads each kernel's arguments from the notes, and finds its descriptor, NAME.kd, among
the dynamic symbols. A descriptor holds the distance to its code, which is an ordinary relocation.

Code forms an address by adding two 32-bit halves to the program counter, so everything is in reach.
There is no PLT and no thread-local data.
"""

from __future__ import annotations

from fitlink.diagnostics import LinkError, foreign_input
from fitlink.elf.amdgpu import (
    EITHER_WAY,
    FEATURES,
    GENERIC_VERSION,
    HSA,
    OFF,
    OS_ABI,
    PROCESSOR,
    SETTINGS,
    has_settings,
    target_id,
)
from fitlink.model import kinds
from fitlink.model.files import Library
from fitlink.targets.base import Target, either, signed
from fitlink.targets.cpus import AmdgpuCpu
from fitlink.targets.relocate import ANY, Relocator, Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from fitlink.model.files import InputFile

ABS64, RELATIVE64, REL16 = 3, 13, 14

RUNTIMES = {0: "no runtime", HSA: "amdhsa", 65: "amdpal", 66: "mesa3d"}
LATEST_VERSION = 4  # The ABI version of code object V6.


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
        shifts = FEATURES.values() if has_settings(self.os_abi) else ()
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


def _runtime(file: InputFile) -> str:
    runtime, version = file.identity[OS_ABI]
    name = RUNTIMES.get(runtime, f"OS ABI {runtime}")
    if runtime == HSA:
        return f"{name} code object version {version + 2}"
    return f"{name}, version {version}" if version else name


def _target_id(file: InputFile) -> str:
    return target_id(file.flags, file.identity[OS_ABI])
