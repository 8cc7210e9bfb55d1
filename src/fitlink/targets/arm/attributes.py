"""Merging Arm's build attributes (the Addenda to the ABI, "Build Attributes").

An attribute is a demand that an object makes or a promise that it keeps. The output makes every
demand, and keeps a promise only if all inputs do. A tag that an object leaves out is 0.
"""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, LinkError, foreign_input, show
from fitlink.elf import constants as elf
from fitlink.model.files import InputFile
from fitlink.model.handles import SymbolHandle, sections_of, symbols_of
from fitlink.targets import attributes
from fitlink.targets.base import Target

VENDOR = b"aeabi"
RAW_NAME, NAME, ARCHITECTURE, PROFILE, ARM_ISA, THUMB_ISA, FPU = range(4, 11)
R9_USE, WCHAR_SIZE, NUMBER_MODEL, ENUM_SIZE, FPU_PRECISION, FLOAT_ARGUMENTS = 14, 18, 23, 26, 27, 28
COMPATIBILITY, HALF_FORMAT, CONFORMANCE = 32, 38, 67
PLATFORM, WMMX_ARGUMENTS, ALSO_COMPATIBLE = 13, 29, 65
GOALS = (30, 31)
EXTENSIONS = 68  # A bit for TrustZone, and one for virtualization.

# Every tag that the ABI defines, with its values.
KNOWN: attributes.Known = {
    **dict.fromkeys((RAW_NAME, NAME, ALSO_COMPATIBLE, CONFORMANCE)),
    **dict.fromkeys((ARM_ISA, 19, 21, 22, 34, 42, 46, 66, 70, 74, 76), range(2)),
    **dict.fromkeys(
        (11, 16, 17, 20, WMMX_ARGUMENTS, 36, HALF_FORMAT, 44, 48, 50, 52, 72), range(3)
    ),
    **dict.fromkeys(
        (THUMB_ISA, R9_USE, 15, NUMBER_MODEL, ENUM_SIZE, FLOAT_ARGUMENTS, EXTENSIONS), range(4)
    ),
    **dict.fromkeys((24, 25), (0, 1, 2, *range(4, 13))),
    **dict.fromkeys(GOALS, range(7)),
    ARCHITECTURE: range(23),
    PROFILE: (0, *b"ARMS"),
    FPU: range(9),
    12: range(5),
    PLATFORM: range(8),
    WCHAR_SIZE: (0, 2, 4),
    FPU_PRECISION: (0, 1, 3),
    COMPATIBILITY: (b"", b"\1gnu"),  # Any other value demands the linker of another toolchain.
}

V5T, V6KZ, V6K = 3, 7, 9
V6T2, V7, V6M, V6SM, V7EM, V8M_BASE, V8M_MAIN, V8_1M = 8, 10, 11, 12, 13, 16, 17, 21
# An object may leave its profile to be read from one of these architectures.
PROFILES = {
    **dict.fromkeys((14, 18, 19, 20, 22), "A"),
    15: "R",
    **dict.fromkeys((V6M, V6SM, V7EM, V8M_BASE, V8M_MAIN, V8_1M), "M"),
}
BEFORE_CORTEX_M = (*range(V6KZ), V6K, V6KZ)  # Not Armv6T2, which has Thumb-2.
WITHOUT_THUMB2 = (*BEFORE_CORTEX_M, V6M, V6SM, V8M_BASE)
# The values of a tag from the least demanding, where that is not the order of their numbers.
ORDERS = {
    ARCHITECTURE: (*WITHOUT_THUMB2, V6T2, V7, V7EM, V8M_MAIN, V8_1M),
    17: (0, 2, 1),  # How imported data is addressed
    20: (0, 2, 1),  # Denormal numbers
    24: (0, 2, 1),  # The alignment needed
    44: (1, 0, 2),  # Division
}
DEMANDS = (ARM_ISA, THUMB_ISA, 11, 12, 19, 21, 22, NUMBER_MODEL, 34, 36, 42, 46, 48, 50, 52, 66, 70)
PROMISES = (15, 16, 25, 74, 76)
# Each value of FPU: the version of the architecture, and how many registers it has.
FPUS = [(0, 0), (1, 16), (2, 16), (3, 32), (3, 16), (4, 32), (4, 16), (8, 32), (8, 16)]

# The choices that objects must agree on, with what each value means. Other values suit any.
CHOICES = {
    PROFILE: {
        **{ord(letter): f"is for the {letter} profile" for letter in "ARM"},
        ord("S"): "is for the A or R profile",
    },
    R9_USE: {0: "uses r9 freely", 1: "keeps the static base in r9", 2: "keeps its thread in r9"},
    WCHAR_SIZE: {size: f"has a wchar_t of {size} bytes" for size in (2, 4)},
    ENUM_SIZE: {1: "has enums as small as their values", 2: "has enums of 4 bytes"},
    FLOAT_ARGUMENTS: {
        0: "passes floats in integer registers (-mfloat-abi=soft or softfp)",
        1: "passes floats in FPU registers (-mfloat-abi=hard)",
        2: "passes floats in its toolchain's own way",
    },
    WMMX_ARGUMENTS: {
        0: "passes WMMX values in integer registers",
        1: "passes WMMX values in their own registers",
        2: "passes WMMX values in its toolchain's own way",
    },
    HALF_FORMAT: {1: "has IEEE half floats", 2: "has Arm's alternative half floats"},
}
# Disagreeing on these harms only a program that passes such a value between the two objects.
RISKS = (WCHAR_SIZE, ENUM_SIZE)
R_ARM_THM_CALL = 10


class Attributes:
    """What the objects of a link ask of the core, together."""

    def __init__(self, target: Target, objects: list[InputFile]) -> None:
        self.graph, self.options = target.graph, target.options
        self.diagnostics = target.diagnostics
        self.conflicts: set[int] = set()  # The tags that objects disagree on.
        read = {file: self._read(file) for file in attributes.distinct(objects)}
        self.inputs = {file: tags for file, tags in read.items() if tags}
        tags = sorted({tag for tags in self.inputs.values() for tag in tags})
        self.merged = {tag: self._merge(tag) for tag in tags}
        self.hard_float = self.merged.get(FLOAT_ARGUMENTS) == 1
        self._describe_core()
        if self.thumb_only:
            by_text = {file.attributes: tags for file, tags in read.items()}
            for file in objects:
                stated = by_text[file.attributes]
                if stated.get(ARM_ISA) or not stated:
                    self._refuse_arm_code(file)
                if stated.get(ARM_ISA):
                    self._refuse_arm_calls(file)

    def _describe_core(self) -> None:
        """An assembler that is not told the core guesses one, so believe those that were told."""
        options = self.options
        told = [tags for tags in self.inputs.values() if tags.get(PROFILE)]
        believed = told or list(self.inputs.values())
        cores = {int(tags.get(ARCHITECTURE, 0)) for tags in believed}
        profiles = {_profile(tags) for tags in believed} - {0}
        self.thumb_only = profiles == {ord("M")}
        self.has_a32 = not self.thumb_only and bool(profiles or self.merged.get(ARM_ISA))
        self.has_thumb2 = not cores.issubset(WITHOUT_THUMB2)
        self.has_long_calls = not cores or not cores.issubset(BEFORE_CORTEX_M)
        self.has_movw = self.has_thumb2 or V8M_BASE in cores
        self.has_trustzone = not cores.isdisjoint((V8M_BASE, V8M_MAIN, V8_1M))
        self.loads_switch_state = options.use_blx or max(cores, default=0) >= V5T
        # Code for any core before Armv6T2 may run on an ARM1176, whose BLX has an erratum.
        avoids_blx = options.fix_arm1176 and not (options.use_blx or self.has_thumb2)
        self.uses_blx = self.loads_switch_state and not avoids_blx
        may_be_a8 = self.merged.get(ARCHITECTURE) == V7 and profiles <= {ord("A")}
        wanted = may_be_a8 if options.fix_cortex_a8 is None else options.fix_cortex_a8
        self.fixes_cortex_a8 = wanted and not self.thumb_only

    def check_libraries(self, libraries: list[InputFile]) -> None:
        """A shared library adds nothing to the output's attributes, but must pass floats alike."""
        tables = {file: attributes.read_attributes(file, VENDOR, form_of) for file in libraries}
        if tables and FLOAT_ARGUMENTS not in self.conflicts:
            self._agree(FLOAT_ARGUMENTS, self.inputs | tables)

    def to_bytes(self) -> bytes:
        """The version of the ABI that the attributes conform to has to come first."""
        return attributes.write_attributes(VENDOR, {CONFORMANCE: b"", **self.merged})

    def _read(self, file: InputFile) -> dict[int, int | bytes]:
        table = attributes.read_attributes(file, VENDOR, form_of)
        return attributes.check_known(file, table, KNOWN, strict=self.options.warn_mismatch)

    def _refuse_arm_code(self, file: InputFile) -> None:
        for symbol in symbols_of(self.graph, file):
            own = symbol.file is file and symbol.section.flags & elf.SHF_EXECINSTR
            if own and symbol.type == elf.STT_FUNC and not symbol.value & 1:
                raise _arm_code_error(symbol, file)

    def _refuse_arm_calls(self, file: InputFile) -> None:
        """Only a call shows A32 code that is at a plain label, or in another image."""
        for section in sections_of(self.graph, file):
            calls = [row for row in section.relocations if row[1] == R_ARM_THM_CALL]
            code = section.contents if calls else b""
            for offset, _, number, _ in calls:
                callee = SymbolHandle(self.graph, number)
                is_blx = not int.from_bytes(code[offset + 3 : offset + 4], "little") & 0x10
                is_function = callee.type == elf.STT_FUNC
                if callee.section.id and (not callee.value & 1 if is_function else is_blx):
                    raise _arm_code_error(callee, file)

    def _merge(self, tag: int) -> int | bytes:
        inputs = list(self.inputs.values())
        if tag in (RAW_NAME, NAME):
            core = self._merge(ARCHITECTURE)
            names = (each.get(tag, b"") for each in inputs if each.get(ARCHITECTURE) == core)
            return next(names, 0)
        if tag in GOALS:
            return inputs[0].get(tag, 0)
        if tag in CHOICES:
            return self._agree(tag, self.inputs)
        values = {each.get(tag, 0) for each in inputs if tag != FPU_PRECISION or each.get(FPU)}
        if len(values) == 1:
            return values.pop()
        return _combine(tag, {value for value in values if isinstance(value, int)})

    def _agree(self, tag: int, inputs: dict[InputFile, dict[int, int | bytes]]) -> int | bytes:
        """Return the value that the objects chose, and report the first that chose another."""
        meanings = CHOICES[tag]
        choosers: dict[int, InputFile] = {}
        for file, tags in inputs.items():
            value = _profile(tags) if tag == PROFILE else tags.get(tag, 0)
            if value in meanings and (tag != FLOAT_ARGUMENTS or tags.get(NUMBER_MODEL)):
                choosers.setdefault(int(value), file)
        if not choosers:
            return max(tags.get(tag, 0) for tags in inputs.values())
        if tag == PROFILE and choosers.keys() & b"AR":
            choosers.pop(ord("S"), None)
        (chosen, first), *others = choosers.items()
        options = self.options
        checked = {WCHAR_SIZE: options.warn_wchar_size, ENUM_SIZE: options.warn_enum_size}
        if options.warn_mismatch and checked.get(tag, True):
            for value, file in others:
                self.conflicts.add(tag)
                self.diagnostics.append(
                    Diagnostic(
                        "incompatible-input",
                        f"{file} {meanings[value]}, but {first} {meanings[chosen]}",
                        severity="warning" if tag in RISKS else "error",
                        files=[str(file), str(first)],
                    )
                )
        return chosen


def _arm_code_error(symbol: SymbolHandle, file: InputFile) -> LinkError:
    name = show(symbol.name) or "a label"
    message = f"{name} is A32 code, which a Cortex-M cannot run"
    return foreign_input(file, message, "give the compiler -mcpu=cortex-m..., when linking as well")


def form_of(tag: int) -> int:
    if tag == COMPATIBILITY:
        return attributes.NUMBER_AND_TEXT
    is_text = tag in (RAW_NAME, NAME) or (tag > COMPATIBILITY and tag % 2 == 1)
    return attributes.TEXT if is_text else attributes.NUMBER


def _profile(tags: dict[int, int | bytes]) -> int | bytes:
    return tags.get(PROFILE) or ord(PROFILES.get(int(tags.get(ARCHITECTURE, 0)), "\0"))


def _combine(tag: int, values: set[int]) -> int:
    """The value for objects that differ. A tag with no rule only describes, and is left out."""
    if tag == ARCHITECTURE:
        # Some pairs have in common only an architecture later than both.
        values |= {V7} if V6T2 in values and values & {V6KZ, V6K, V6M, V6SM} else set()
        values |= {V8M_MAIN} if V8M_BASE in values and values & {V6T2, V7, V7EM} else set()
    if order := ORDERS.get(tag):
        return max(values, key=lambda value: ((*order, value).index(value), value))
    if tag == EXTENSIONS:
        return max(values) | min(values - {0})
    if tag == FPU:
        versions, registers = zip(*(FPUS[value] for value in values), strict=True)
        return FPUS.index((max(versions), max(registers)))
    return max(values) if tag in DEMANDS else min(values) if tag in PROMISES else 0
