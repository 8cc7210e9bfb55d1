"""A finished image as the analysis sees it: functions, constant memory and tables of pointers."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property

import cython

from fitlink.diagnostics import error, show
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, SectionHeader, Symbol, is_loaded
from fitlink.elf.packed_data import with_data_unpacked
from fitlink.stack import firmware
from fitlink.stack.frames.operations import Call, Jump, Number
from fitlink.stack.frames.values import Import
from fitlink.stack.hints import NamedTuple, TypeAlias
from fitlink.stack.interrupts import exception_vectors
from fitlink.stack.machines import machine_for
from fitlink.targets.cpus import cpu_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.stack.provenance import Provenance

# The last words of labels that mark where something begins or ends.
BOUNDARIES = frozenset(b"stext etext idata sidata eidata start end source limit base".split())
LOCAL_LABEL = (elf.STB_LOCAL, elf.STT_NOTYPE)
MEMORIES = ("text", "data", "rodata", "ram", "rom", "flash")
ARRAYS = (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)
CONSTANT_ONCE_LOADED = (b".data.rel.ro", b".got", b".ctors", b".dtors")
UNWINDING = (b".eh_frame", b".gcc_except_table", b".ARM.extab")
CORE_VECTORS = firmware.CORE_VECTORS
MOST_VECTORS = 512
LONGEST_SAMPLE = 1 << 10  # The bytes after a label that are read to tell code from data.
# Numbers below this are common, so one that equals an address may well not be one.
LOWEST_DISTINCT_ADDRESS = 1 << 16
FIRST_PAGE = 1 << 12


# Cython's check for a `range` needs Python 3.12.
Words: TypeAlias = range


class Extent(NamedTuple):
    start: int
    end: int
    name: str


@cython.cfunc
def last_up_to(starts: list[int], address: Number) -> cython.Py_ssize_t:
    """The index of the last start that is not above an address, or -1.

    This is `bisect`'s search, which is several times slower for comparing any kind of object.
    """
    low: cython.Py_ssize_t = 0
    high: cython.Py_ssize_t = len(starts)
    while low < high:
        middle = (low + high) // 2
        if address < starts[middle]:
            high = middle
        else:
            low = middle + 1
    return low - 1


@cython.cclass
class Extents:
    """Ranges of addresses, in order."""

    all = cython.declare(list[Extent], visibility="readonly")
    starts: list[int] = cython.declare(list, visibility="readonly")

    def __init__(self, extents: list[Extent]) -> None:
        self.all = sorted(extents)
        self.starts = [extent.start for extent in self.all]

    def at(self, address: int) -> Extent | None:
        index = last_up_to(self.starts, address)
        return self.all[index] if index >= 0 and address < self.all[index].end else None

    def between(self, start: int, end: int) -> list[Extent]:
        return self.all[bisect_left(self.starts, start) : bisect_left(self.starts, end)]


class Executable:
    def __init__(self, image: Image, undefined: Iterable[str] = ()) -> None:
        """In a part of a program, the `undefined` symbols have been given addresses beyond it."""
        self.image = image = with_data_unpacked(image)
        self.provenance: Provenance | None = getattr(image, "provenance", None)
        self.doubtful: set[int] = set()  # The places in `pointers` that may hold text or numbers.
        self.word = image.word_size
        self.cpu = cpu_of(image)
        self.thumb_bit = self.cpu.code_bit
        self.sections = sorted(filter(is_loaded, image.sections), key=lambda s: s.address)
        self.section_starts = [section.address for section in self.sections]
        self.constant = {id(one): self.is_read_only(one) for one in self.sections}
        self.contents: dict[int, bytes] = {}
        self.relocated: dict[int, int | Import] = dict(self.read_dynamic_relocations())
        self.addresses: dict[str, list[int]] = {}
        self.functions: dict[int, Extent] = {}
        self.sized: set[int] = set()
        self.labels: dict[str, int] = {}
        # The labels inside sized functions, and once it is known, whether each is of code.
        self.inner_labels: dict[int, bool | None] = {}
        self.has_locals = False
        # Whether this is Arm's A or R profile, with Arm state and a stack for each mode.
        self.has_modes = bool(self.thumb_bit and machine_for(image).decode_arm)
        self.read_symbols()
        self.undefined = set(undefined)
        self.outside = dict(self.symbols_outside())
        self.code = Extents(list(self.functions.values()))
        pointers = [one.address for one in image.symbols if one.name == b"__global_pointer$"]
        self.fixed_registers = {"gp": pointers[0]} if pointers else {}
        self.vectors = self.find_vector_table()
        self.exception_tables = exception_vectors.find_tables(image) if self.has_modes else []
        self.has_start = bool(self.vectors) or self.is_executable(image.entry & ~self.thumb_bit)

    # Memory

    def is_read_only(self, section: SectionHeader) -> bool:
        if section.type in ARRAYS or section.name.startswith(CONSTANT_ONCE_LOADED):
            return True
        return section.type != elf.SHT_NOBITS and not firmware.is_variable(self.image, section)

    def section_at(self, address: int) -> SectionHeader | None:
        index = last_up_to(self.section_starts, address)
        if index >= 0 and address < self.section_starts[index] + self.sections[index].size:
            return self.sections[index]
        return None

    @cached_property
    def overlays(self) -> Extents:
        """The addresses that hold different bytes at different times."""
        found, reach = [], 0
        for section in self.sections:
            if section.type != elf.SHT_NOBITS:
                end = section.address + section.size
                if section.address < reach:
                    found.append(Extent(section.address, max(end, reach), ""))
                reach = max(reach, end)
        return Extents(merged(found))

    def is_constant(self, address: int) -> bool:
        section = self.section_at(address)
        if section is None or self.constant[id(section)]:
            return section is not None and not self.overlays.at(address)
        function = self.code.at(address)  # One that runs from RAM has its tables with it.
        return function is not None and function.start in self.sized

    def is_executable(self, address: int) -> bool:
        section = self.section_at(address)
        return section is not None and bool(
            section.flags & elf.SHF_EXECINSTR or self.code.at(address)
        )

    def bytes_at(self, address: int, size: int) -> bytes:
        section = self.section_at(address)
        if section is None:
            return b""
        if id(section) not in self.contents:
            self.contents[id(section)] = bytes(self.image.contents(section))
        start = address - section.address
        return self.contents[id(section)][start : start + size]

    def read(self, address: int, size: int, signed: bool = False) -> int | Import | None:
        """What memory holds when the program starts."""
        if address in self.relocated:
            return self.relocated[address]
        data = self.bytes_at(address, size)
        if len(data) < size:
            return None
        return int.from_bytes(data, "little", signed=signed) % (1 << 8 * self.word)

    def read_dynamic_relocations(self) -> Iterator[tuple[int, int | Import]]:
        image = self.image
        for table in self.sections:
            if table.type not in (elf.SHT_REL, elf.SHT_RELA):
                continue
            symbols = list(image.read_symbols(image.linked_section(table))) if table.link else []
            for place, kind, index, addend in image.read_relocations(table):
                if kind == self.cpu.relative_type:
                    if table.type == elf.SHT_RELA:
                        yield place, addend
                elif not 0 < index < len(symbols):
                    yield place, Import("a function chosen at load time")
                elif symbols[index].section and symbols[index].type != elf.STT_GNU_IFUNC:
                    yield place, symbols[index].address + addend
                else:
                    yield place, Import(show(symbols[index].name))

    # Symbols

    def read_symbols(self) -> None:
        if not any(section.type == elf.SHT_SYMTAB for section in self.image.sections):
            raise error(
                "stripped",
                "cannot measure the stack without a symbol table",
                place=self.image.name,
                notes=["use the file as it was before it was stripped"],
            )
        code, objects, marks = [], [], dict[int, bytes]()
        # Debugging sections have mapping symbols too, at offsets that look like addresses in flash.
        loaded = {n: s for n, s in enumerate(self.image.sections) if s.flags & elf.SHF_ALLOC}
        for symbol in self.image.symbols:
            if not symbol.name or symbol.section not in loaded:
                continue
            if symbol.name.startswith(b"$"):
                section = loaded[symbol.section]
                is_inside = 0 <= symbol.address - section.address < section.size
                is_inside &= not section.flags & elf.SHF_TLS  # Its symbols hold offsets.
                if is_inside and marks.get(symbol.address, b"d") == b"d":
                    marks[symbol.address] = symbol.name[1:2]
            elif symbol.type == elf.STT_OBJECT:
                objects.append(
                    Extent(symbol.address, symbol.address + symbol.size, show(symbol.name))
                )
            elif symbol.type in (elf.STT_FUNC, elf.STT_GNU_IFUNC, elf.STT_NOTYPE):
                code.append(symbol)
                if symbol.type == elf.STT_NOTYPE and not symbol.name.startswith(b".L"):
                    self.labels[show(symbol.name)] = symbol.address
            self.has_locals |= symbol.binding == elf.STB_LOCAL and symbol.type == elf.STT_FUNC
        self.objects = Extents([extent for extent in objects if extent.end > extent.start])
        if self.has_modes and not marks:  # They are local, so `ld -x` leaves only the functions.
            typed = (one.address for one in code if one.type == elf.STT_FUNC)
            marks = {address & ~1: b"t" if address & 1 else b"a" for address in typed}
        self.mark_starts = sorted(marks) if self.thumb_bit else []
        self.marks = [marks[start] for start in self.mark_starts]
        self.add_functions(code)

    def symbols_outside(self) -> Iterator[tuple[int, str]]:
        """What may be called and is not here, such as a function in a ROM."""
        symbols = [one for one in self.image.symbols if one.section == elf.SHN_ABS]
        if self.undefined:
            symbols += (one for one in self.image.symbols if show(one.name) in self.undefined)
        for symbol in symbols:
            if symbol.address and not self.section_at(symbol.address):
                yield symbol.address & ~self.thumb_bit, show(symbol.name)

    def add_functions(self, symbols: list[Symbol]) -> None:
        """Of the names at one address, the one shown is typed, sized and not weak, if any is."""
        symbols.sort(key=lambda s: (s.type == elf.STT_NOTYPE, not s.size, s.binding, len(s.name)))
        sized = Extents([Extent(s.address, s.address + s.size - 1, "") for s in symbols if s.size])
        found: dict[int, Symbol] = {}
        boundaries: dict[int, Symbol] = {}
        for symbol in symbols:
            start = symbol.address & ~self.thumb_bit
            section = self.section_at(start)
            if section is None:
                continue
            if symbol.type == elf.STT_NOTYPE and start not in found:
                is_data = self.objects.at(start) or self.mode_at(start) == b"d"
                is_boundary = names_boundary(symbol.name) and symbol.address != self.image.entry
                is_temporary = symbol.name.startswith(b".L") and not symbol.size
                if is_data or is_temporary or not section.flags & elf.SHF_EXECINSTR:
                    continue
                if sized.at(symbol.address) and not symbol.size:
                    self.inner_labels[start] = None
                    continue
                if is_boundary:
                    boundaries.setdefault(start, symbol)
                    continue
            found.setdefault(start, symbol)
            self.addresses.setdefault(show(symbol.name), []).append(start)
        ends = {*self.objects.starts, *(s.address + s.size for s in self.sections)}
        # Assembly may give a function no type, and a name such as `motor_start`.
        outer = (at for at, s in found.items() if (s.binding, s.type) != LOCAL_LABEL)
        limits = sorted({*ends, *boundaries, *outer})
        for start in sorted(boundaries.keys() - found.keys()):
            if self.is_code(start, limits[bisect_right(limits, start)], found):
                found[start] = boundaries[start]
                self.addresses.setdefault(show(found[start].name), []).append(start)
        limits = sorted({*found, *ends})
        self.sized = {start for start, symbol in found.items() if symbol.size}
        for start, symbol in found.items():
            end = start + symbol.size if symbol.size else limits[bisect_right(limits, start)]
            self.functions[start] = Extent(start, end, show(symbol.name))

    def is_code(self, start: int, end: int, functions: Container[object]) -> bool:
        """Most bytes decode to something, but data seldom has a return or a call of a function."""
        if not self.cpu.decoder:
            return False
        machine = machine_for(self.image)
        decode = machine.decode if self.mode_at(start) == b"t" else machine.decode_arm
        data = self.bytes_at(start, min(end - start, LONGEST_SAMPLE))
        for instruction in decode(data, start) if decode else ():
            for operation in instruction.paths[-1]:
                if isinstance(operation, Jump) and operation.returns:
                    return True
                if isinstance(operation, (Call, Jump)) and operation.target in functions:
                    return True
        return False

    def mode_at(self, address: int) -> bytes:
        """What Arm's mapping symbols say lies here: b"t" Thumb, b"a" Arm or b"d" data."""
        index = last_up_to(self.mark_starts, address)
        return self.marks[index] if index >= 0 else b"t"

    def run_end(self, address: int) -> int:
        """Where the code or data that is at this address ends."""
        section = self.section_at(address)
        ends = [section.address + section.size if section else address]
        for starts in (self.mark_starts, self.code.starts):
            ends += after(starts, address)
        return min(ends)

    def name_at(self, address: int) -> str:
        function = self.code.at(address)
        return function.name if function else f"{address:#x}"

    def objects_named(self, pattern: str) -> list[Extent]:
        """A compiler adds a number to the name of a static variable inside a function."""
        matches = matcher(pattern)
        return [one for one in self.objects.all if matches(one.name.partition(".")[0])]

    def parts_of(self, function: Extent) -> list[Extent]:
        """A function, and the part that gcc moved away because it seldom runs."""
        name = function.name.removesuffix(".cold")
        other = f"{name}.cold" if name == function.name else name
        parts = (self.functions[start] for start in self.addresses.get(other, ()))
        return [function, *(part for part in parts if part.name != function.name)]

    def function_at(self, pointer: object) -> int | None:
        """The function that a pointer refers to, if any."""
        if not isinstance(pointer, int) or not pointer:
            return None
        if self.undefined and self.outside.get(pointer) in self.undefined:
            return pointer
        start, mode = pointer & ~self.thumb_bit, b"t"
        if pointer & self.thumb_bit < self.thumb_bit:
            if not self.has_modes or self.mode_at(start) != b"a":
                return None
            mode = b"a"
        if start in self.functions or (start in self.inner_labels and self.is_inner_entry(start)):
            return start
        # `ld -x` leaves static functions without symbols.
        hidden = not self.has_locals and self.is_executable(start) and self.mode_at(start) == mode
        return start if hidden and not self.code.at(start) and not self.objects.at(start) else None

    def is_inner_entry(self, label: int) -> bool:
        """Assembly may label a second way into a function, or its data. Only Arm marks which."""
        if self.inner_labels[label] is None:
            owner = self.code.at(label)
            # Start-up code at address 0 has labels that equal the commonest numbers.
            if owner is None or (owner.start == self.image.entry == 0 and label < FIRST_PAGE):
                return False
            is_marked = bool(self.marks)
            self.inner_labels[label] = is_marked or self.is_code(label, owner.end, self.functions)
        return bool(self.inner_labels[label])

    def is_table_of_cases(self, address: int) -> bool:
        """Whether a constant with no name starts here, and points to the inside of a function."""
        if not self.is_constant(address) or self.objects.at(address) or self.code.at(address):
            return False
        first = self.read(address, self.word)
        function = self.code.at(first) if isinstance(first, int) else None
        return function is not None and self.function_at(first) not in self.functions

    # Pointers in data

    def find_vector_table(self) -> Words:
        start = None if self.has_modes else firmware.find_vectors(self.image)
        return range(0) if start is None else self.vector_table_at(start)

    @cached_property
    def has_doubtful_vectors(self) -> bool:
        table = self.vectors
        return bool(table) and firmware.may_be_data(self.image, table.start, len(table))

    def vector_table_at(self, start: int) -> Words:
        """The words up to the next object or function. Further arrays may continue the table."""
        section = self.section_at(start)
        assert section
        end = min(section.address + section.size, start + 4 * MOST_VECTORS)
        later = after(self.code.starts, start) + after(self.objects.starts, start + 4)
        end = min(end, min(later, default=end))
        return range(start, end - (end - start) % 4, 4)

    @cached_property
    def pointers(self) -> dict[int, int]:
        """The function that each word of data points to, by the word's address, in order."""
        found: dict[int, int] = {}
        for section in self.sections:
            is_data = section.type in (elf.SHT_PROGBITS, *ARRAYS)
            if is_data and not section.name.startswith(UNWINDING):
                for start, end in self.gaps_between_functions(section):
                    found.update(self.scan(start, end))
        for place, pointer in self.relocated.items():
            found.pop(place, None)
            if (function := self.function_at(pointer)) is not None:
                found[place] = function
        vectors = set(() if self.has_doubtful_vectors else self.vectors)
        for table in self.exception_tables:
            vectors |= exception_vectors.literals_of(self.image, table)
        return {place: found[place] for place in sorted(found) if place not in vectors}

    def scan(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Packed records hold unaligned pointers. Without relocations, any word may be one."""
        for first in range(start, min(end - self.word + 1, start + self.word)):
            data = self.bytes_at(first, (end - first) // self.word * self.word)
            words = self.image.layouts.word.iter_unpack(data[: len(data) // self.word * self.word])
            for index, (word,) in enumerate(words):
                if word and (function := self.function_at(word)) is not None:
                    place = first + index * self.word
                    is_address = self.provenance.holds_address(place) if self.provenance else None
                    if is_address is None:
                        is_address = self.may_hold_address(place, word)
                    if is_address:
                        yield place, function

    def may_hold_address(self, place: int, word: int) -> bool:
        holder, is_aligned = self.objects.at(place), not place % self.word
        if word >= LOWEST_DISTINCT_ADDRESS or (is_aligned and holder):
            return True
        self.doubtful.add(place)
        return is_aligned or (holder is not None and place + self.word <= holder.end)

    @cached_property
    def pointer_places(self) -> list[int]:
        return list(self.pointers)

    def pointers_between(self, start: int, end: int) -> list[int]:
        places = self.pointer_places
        return places[bisect_left(places, start) : bisect_left(places, end)]

    def gaps_between_functions(self, section: SectionHeader) -> Iterator[tuple[int, int]]:
        """A function's literals count only once it is seen to load them."""
        start, end = section.address, section.address + section.size
        for function in self.code.between(start, end):
            if function.start in self.sized:
                yield start, function.start
                start = max(start, function.end)
        yield start, end

    @cached_property
    def exported(self) -> list[int]:
        """The functions that other files may call."""
        tables = (section for section in self.sections if section.type == elf.SHT_DYNSYM)
        symbols = (symbol for table in tables for symbol in self.image.read_symbols(table))
        starts = (self.function_at(symbol.address) for symbol in symbols if symbol.section)
        return sorted({start for start in starts if start is not None})

    @cached_property
    def tables(self) -> Extents:
        """The variables and constants that start out holding pointers to functions."""
        lists = Extents(merged(self.linked_lists()))
        found = (lists.at(place) or self.objects.at(place) for place in self.pointers)
        return Extents(list(set(filter(None, found))))

    def linked_lists(self) -> Iterator[Extent]:
        """Arrays that the linker makes of many objects, and that code walks from label to label."""
        yield from self.start_up_arrays()
        for name, start in self.labels.items():
            first = last = self.objects.at(start)
            if ("start" in name or "begin" in name) and not starts_memory(name):
                names = [
                    name.replace("start", end).replace("begin", end) for end in ("end", "stop")
                ]
                ends = [self.labels.get(end, 0) for end in names]
                if self.section_at(max(ends) - 1) == self.section_at(start):
                    yield Extent(start, max(ends), name)
            while first and last and last.end - last.start == first.end - first.start:
                yield Extent(start, last.end, name)
                last = self.objects.at(last.end)

    @cached_property
    def labelled(self) -> set[int]:
        return set(self.labels.values())

    @cached_property
    def empty_arrays(self) -> set[int]:
        return {array.start for array in self.start_up_arrays() if array.start == array.end} - {0}

    def start_up_arrays(self) -> Iterator[Extent]:
        """Constructors and destructors, which a script may have put inside another section."""
        for name in ("preinit_array", "init_array", "fini_array"):
            if section := self.image.section(f".{name}".encode()):
                yield Extent(section.address, section.address + section.size, name)
            elif f"__{name}_start" in self.labels and f"__{name}_end" in self.labels:
                yield Extent(self.labels[f"__{name}_start"], self.labels[f"__{name}_end"], name)
        # ThreadX's start-up code goes by an older convention.
        if "__ctors_start__" in self.labels and "__ctors_end__" in self.labels:
            yield Extent(self.labels["__ctors_start__"], self.labels["__ctors_end__"], "init_array")


def names_boundary(label: bytes) -> bool:
    """As `_etext` and `__data_load_addr` do."""
    label = b"_" + label.lower().rstrip(b"_")
    _, load, rest = label.rpartition(b"_load")
    is_load_address = bool(load) and (load + rest).replace(b"_", b"").isalnum()
    return is_load_address or label.rpartition(b"_")[2] in BOUNDARIES


def starts_memory(label: str) -> bool:
    """As `__data_start__` and `_image_rom_region_start` do."""
    stem, _, last = label.rstrip("_").rpartition("_")
    return last == "start" and stem.removesuffix("_region").rpartition("_")[2] in MEMORIES


def matcher(pattern: str) -> Callable[[str], bool]:
    """Few patterns have a wildcard before their end, and `fnmatch` is slow to import and to use."""
    stem = pattern.removesuffix("*")
    if "*" in stem or "?" in stem or "[" in stem:
        from fnmatch import fnmatchcase

        return lambda name: fnmatchcase(name, pattern)
    return stem.__eq__ if stem == pattern else lambda name: name.startswith(stem)


def merged(extents: Iterable[Extent]) -> list[Extent]:
    result: list[Extent] = []
    for extent in sorted(extents):
        if result and extent.start < result[-1].end:
            result[-1] = result[-1]._replace(end=max(extent.end, result[-1].end))
        elif extent.start < extent.end:
            result.append(extent)
    return result


def after(starts: list[int], address: int) -> list[int]:
    """The next of some sorted addresses, if there is one."""
    index = bisect_right(starts, address)
    return starts[index : index + 1]
