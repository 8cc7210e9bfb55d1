"""Reading the tables that jumps and calls go through: a switch's cases, and lists of functions."""

from collections.abc import Iterator, Sequence

from fitlink.stack.frames.values import (
    LONGEST_RANGE,
    Import,
    Series,
    TableCursor,
    TableEntry,
    Value,
    members,
)
from fitlink.stack.program import LOWEST_DISTINCT_ADDRESS, Executable, Extent

# How far below its table a compiler may put the base of `table[i - first]`, in elements.
LARGEST_BIAS = 256


class Targets:
    """Where a call may go."""

    def __init__(self) -> None:
        self.functions: set[int] = set()
        self.doubtful: set[Extent] = set()  # Tables that may or may not be the one that is indexed.
        self.imports: set[str] = set()
        self.indexed: set[Extent] = set()
        self.is_open = False  # It may also go to any function whose address is taken.


def indexed_places(target: Value) -> list[Series]:
    places = (one.places for one in members(target) if isinstance(one, TableEntry))
    return [one for one in places if isinstance(one, Series)]


def read_entry(program: Executable, entry: TableEntry, place: int) -> int | Import | None:
    element = program.read(place, entry.size, entry.signed)
    if isinstance(element, int):
        return (element * entry.scale + entry.origin) % (1 << 8 * program.word)
    return element


def switch_targets(program: Executable, target: Value, address: int) -> list[int] | None:
    """The cases of the jump at `address`, or None if it is not a switch."""
    cases: set[int] = set()
    for entry in members(target):
        if not isinstance(entry, TableEntry) or not isinstance(entry.places, Series):
            return None
        found = set(read_cases(program, entry, entry.places, address))
        # If it holds only functions, it is a list of them that has no name.
        if found <= program.functions.keys():
            return None
        cases |= found
    return sorted(cases) or None


def read_cases(
    program: Executable, entry: TableEntry, places: Series, address: int
) -> Iterator[int]:
    """A table with no known length ends where its entries stop making sense."""
    function = program.code.at(address)
    inline = program.mode_at(places.base) == b"d" and program.code.at(places.base)
    if inline:  # The jump may be in a helper, but the table is in its function.
        function = inline
    if function is None or not program.is_constant(places.base):
        return
    if table := program.tables.at(places.base):
        held = [program.pointers[at] for at in program.pointers_between(table.start, table.end)]
        if not all(function.start < one < function.end for one in held):
            return
    parts = program.parts_of(function)
    stride = max(places.stride, entry.size)
    end = places.base + places.stride * (places.count or LONGEST_RANGE)
    if inline:
        end = min(end, program.run_end(places.base))
    for place in range(places.base, end, stride):
        case = read_entry(program, entry, place)
        if not isinstance(case, int):
            return
        case &= ~program.thumb_bit
        if any(part.start <= case < part.end for part in parts):
            if program.mode_at(case) != b"d":
                yield case
        elif all(case != part.end for part in parts):  # A case that cannot happen is at the end.
            return


def call_targets(program: Executable, target: Value) -> Targets:
    targets = Targets()
    for one in members(target):
        if isinstance(one, TableEntry):
            read_table(program, one, targets)
        elif isinstance(one, Import):
            targets.imports.add(one.name)
        elif not isinstance(one, int):
            targets.is_open = True
        elif one:
            targets.functions.add(one & ~program.thumb_bit)
    return targets


def read_table(program: Executable, entry: TableEntry, targets: Targets) -> None:
    for column in columns(program, entry, targets):
        values = [read_entry(program, entry, place) for place in column]
        targets.imports |= {value.name for value in values if isinstance(value, Import)}
        numbers = {value for value in values if isinstance(value, int) and value}
        others = {number for number in numbers if program.function_at(number) is None}
        # A column of nothing but functions may have some that are outside the image, in a ROM.
        has_rom = others < numbers and all(is_in_rom(program, number) for number in others)
        called = numbers if has_rom else numbers - others
        targets.functions |= {number & ~program.thumb_bit for number in called}
        targets.is_open |= not all(map(program.is_constant, column))
    targets.is_open |= not (targets.functions or targets.imports)


def is_in_rom(program: Executable, pointer: int) -> bool:
    is_aligned = pointer & 1 == program.thumb_bit or (program.has_modes and not pointer % 4)
    is_plausible = LOWEST_DISTINCT_ADDRESS <= pointer < (1 << 8 * program.word) - LONGEST_RANGE
    return is_aligned and is_plausible and program.section_at(pointer) is None


def columns(program: Executable, entry: TableEntry, targets: Targets) -> list[Sequence[int]]:
    """The places that a pointer may have been loaded from, table by table."""
    places = entry.places

    def anywhere(start: int, end: int) -> Sequence[int]:
        packed = (at for at in program.pointers_between(start, end) if (at - start) % entry.size)
        return [*range(start, end, entry.size), *packed]

    if isinstance(places, TableCursor):
        targets.indexed.update(program.tables.between(places.start, places.end))
        return [anywhere(places.start - places.early, places.end)]
    base, stride = places.base, max(places.stride, entry.size)
    if places.count is not None and (places.stride == stride or places.count == 1):
        end = base + stride * (places.count - 1) + 1
        holder = program.tables.at(base) or program.objects.at(base)
        if end <= holder.end if holder else not program.objects.between(base, end):
            return [range(base, end, stride)]
    tables = indexed_tables(program, places, stride)
    targets.is_open |= not tables
    targets.indexed.update(tables)
    targets.doubtful.update(set(nearby_tables(program, base, stride)) - set(tables))
    if places.stride < entry.size:
        return [anywhere(table.start, table.end) for table in tables]
    return [range(start + (base - start) % stride, end, stride) for start, end, _ in tables]


def indexed_tables(program: Executable, places: Series, stride: int) -> list[Extent]:
    """The tables that an index with no known bound may be meant for.

    The base of `table[i - 1]` lies before the table, and that of a loop which counts up to zero
    lies just after it. gcc also reaches many objects from the address of one.
    """
    tables, base = program.tables, places.base

    def starting_at(address: int) -> list[Extent]:
        table = tables.at(address)
        return [table] if table and address - table.start < stride else []

    found = starting_at(base) + starting_at(base + places.bias)
    if places.bias < 0 and (before := tables.at(base + places.bias)) and before.end + stride > base:
        if places.starts_negative:
            return [before]
        found.append(before)
    table = tables.at(base)
    if not table and (
        base in program.pointers or not (found or program.is_constant(places.anchor or base))
    ):
        return []  # A table with no name, or one that is filled in later.
    if not found:
        return nearby_tables(program, base, stride)
    if places.anchor > base:
        found += starting_at(places.anchor)
    if table and table.end - table.start <= stride:  # One element is no table to index.
        found += filter(None, [tables.at(base - 1)])
        found += tables.between(table.end, base + 2 * stride)
    return list(dict.fromkeys(found))


def nearby_tables(program: Executable, base: int, stride: int) -> list[Extent]:
    low, high = base - LARGEST_BIAS * stride, base + LARGEST_BIAS * stride
    tables = [program.tables.at(low), *program.tables.between(low + 1, high + 1)]
    return [one for one in tables if one and one.end - one.start >= stride]


def read_field(program: Executable, pointer: Value, offset: int | None) -> Value:
    """The word at an offset from a pointer, or with no offset, anywhere in its table."""
    if pointer == 0:
        return 0
    if isinstance(pointer, int):
        table = program.tables.at(pointer)
        if offset is None:
            return table and TableEntry(TableCursor(table.start, table.end), program.word)
        return TableEntry(Series(pointer + offset, program.word, 1), program.word)
    if isinstance(pointer, Series) and offset is not None:
        return TableEntry(pointer.moved(pointer.base + offset, pointer.anchor), program.word)
    return TableEntry(pointer, program.word) if isinstance(pointer, TableCursor) else None
