"""The kinds of value in a plan. Each type carries the function that reads it from user data.

A reader takes what TOML, JSON or Python gave and the key it stood under. It returns the clean
value or raises `Mistake`, which the loader turns into a diagnostic that names the file.
A schema library such as msgspec does not serve here: its errors leave out the keys of tables that
the user names, such as the buffer's, and it would refuse most of the spellings that plans may use.
"""

import functools
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, TypeAlias, TypeVar, cast, get_args, get_origin, get_type_hints

from fitlink.diagnostics import suggest
from fitlink.model.options.finishing import ALGORITHMS
from fitlink.placement.aie import DEVICES

T = TypeVar("T")
Key: TypeAlias = tuple[str, ...]
Reader: TypeAlias = Callable[[object, Key], T]

LARGEST = 1 << 64
UNITS = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
QUANTITY = re.compile(r"(?:(0x[0-9a-f]{1,20})|([0-9]{1,24}(?:\.[0-9]{1,12})?)) *(?:([kmg])i?)?b?")
CONTENTS = ("code", "rodata", "data", "bss", "buffers", "stack")


class Mistake(Exception):
    def __init__(self, key: Key, message: str, notes: Sequence[str] = ()) -> None:
        self.key = key
        self.message = message
        self.notes = notes


def show_key(key: Key) -> str:
    """Spell a key as TOML does."""
    return ".".join(part if re.fullmatch(r"[\w-]+", part) else json.dumps(part) for part in key)


def expected(what: str, value: object, key: Key) -> Mistake:
    return Mistake(key, f"expected {what}, found {value!r:.60}")


def unknown(what: str, word: str, choices: Collection[str], key: Key) -> Mistake:
    listing = [f"known: {', '.join(choices)}"] if 0 < len(choices) <= 16 else []
    nearest = suggest(word, choices) or suggest(word.lower(), choices)
    return Mistake(key, f"unknown {what} {word!r}", nearest or listing)


def parse_size(text: str) -> int | None:
    """Read 4096, 0x1000, 4K or 1.5 MiB. The units are powers of 1024, as in linker scripts."""
    match = QUANTITY.fullmatch(text.strip().lower().replace("_", ""))
    if not match:
        return None
    amount = Fraction(int(match[1], 16) if match[1] else match[2]) * UNITS.get(match[3], 1)
    return int(amount) if amount.denominator == 1 else None


def read_integer(value: object, key: Key) -> int:
    if isinstance(value, float) and value.is_integer() and abs(value) <= 1 << 53:
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,19}", value):
        return int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise expected("a whole number", value, key)
    number: int = value.__index__()
    if abs(number) > LARGEST:
        raise Mistake(key, "the number does not fit in 64 bits")
    return number


def read_count(value: object, key: Key) -> int:
    number = read_integer(value, key)
    if number < 0:
        raise expected("zero or more", value, key)
    return number


def read_size(value: object, key: Key) -> int:
    if isinstance(value, str) and (value := parse_size(text := value)) is None:
        raise expected('a number of bytes, such as 4096, "0x1000" or "4K"', text, key)
    return read_count(value, key)


def read_alignment(value: object, key: Key) -> int:
    number = read_size(value, key)
    if number.bit_count() != 1:
        raise expected("a power of two", value, key)
    return number


def read_byte(value: object, key: Key) -> int:
    if (number := read_size(value, key)) > 0xFF:
        raise expected("a byte, from 0 to 255", value, key)
    return number


def read_place(value: object, key: Key) -> int | str:
    is_symbol = isinstance(value, str) and not value[:1].isdigit()
    return read_name(value, key) if is_symbol else read_size(value, key)


def read_flag(value: object, key: Key) -> bool:
    if not isinstance(value, bool):
        raise expected("true or false", value, key)
    return value


def read_name(value: object, key: Key) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise expected("a name", value, key)
    return value


def one_of(what: str, choices: Collection[str]) -> Reader[str]:
    def read(value: object, key: Key) -> str:
        name = read_name(value, key)
        if name.lower() not in choices:
            raise unknown(what, name, choices, key)
        return name.lower()

    return read


def list_of(read_one: Reader[T]) -> Reader[tuple[T, ...]]:
    """A list, or a single value that stands for a list of one."""

    def read(value: object, key: Key) -> tuple[T, ...]:
        values = value if isinstance(value, list | tuple | range) else [value]
        return tuple(read_one(each, key) for each in values)

    return read


def pair_of(what: str) -> Reader[tuple[int, int]]:
    def read(value: object, key: Key) -> tuple[int, int]:
        if not isinstance(value, list | tuple) or len(value) != 2:
            raise expected(what, value, key)
        return read_integer(value[0], key), read_integer(value[1], key)

    return read


def table_of(read_one: Reader[T]) -> Reader[dict[str, T]]:
    """A table whose keys are the user's own names."""

    def read(value: object, key: Key) -> dict[str, T]:
        if not isinstance(value, Mapping):
            raise expected("a table of names", value, key)
        return {read_name(name, key): read_one(each, (*key, name)) for name, each in value.items()}

    return read


@functools.cache
def readers_of(kind: type) -> dict[str, Reader[Any]]:
    """The keys of a record, which are the fields whose types carry a reader."""
    readers = {}
    for name, hint in get_type_hints(kind, include_extras=True).items():
        for choice in (hint, *get_args(hint)):
            if get_origin(choice) is Annotated:
                readers[name] = choice.__metadata__[0]
    return readers


def record_of(kind: type[T], *required: str) -> Reader[T]:
    """A table with the fields of a dataclass, or an instance of it, which is checked as well."""

    def read(value: object, key: Key) -> T:
        readers = readers_of(cast(type, kind))
        if isinstance(value, kind):
            value = {name: getattr(value, name) for name in readers}
        if not isinstance(value, Mapping):
            raise expected("a table", value, key)
        fields = {}
        for written, each in value.items():
            name = str(written).lower().replace("-", "_")
            if name not in readers:
                raise unknown("key", str(written), readers, key)
            if name in fields:
                raise Mistake(key, f"{name} is given twice")
            if each is not None:
                fields[name] = readers[name](each, (*key, name))
        for name in required:
            if name not in fields:
                raise Mistake(key, f"{name} is missing")
        return kind(**fields)

    return read


Count: TypeAlias = Annotated[int, read_count]
Size: TypeAlias = Annotated[int, read_size]
Alignment: TypeAlias = Annotated[int, read_alignment]
Byte: TypeAlias = Annotated[int, read_byte]
Place: TypeAlias = Annotated[int | str, read_place]
Algorithm: TypeAlias = Annotated[str, one_of("algorithm", ALGORITHMS)]
Flag: TypeAlias = Annotated[bool, read_flag]
Name: TypeAlias = Annotated[str, read_name]
Names: TypeAlias = Annotated[Sequence[str], list_of(read_name)]
Banks: TypeAlias = Annotated[Sequence[int], list_of(read_count)]
Contents: TypeAlias = Annotated[Sequence[str], list_of(one_of("kind of content", CONTENTS))]
Preset: TypeAlias = Annotated[str, one_of("preset", DEVICES)]
Lifetime: TypeAlias = Annotated[tuple[int, int], pair_of("[start, end]")]
Calls: TypeAlias = Annotated[Mapping[str, Sequence[str]], table_of(list_of(read_name))]
Counts: TypeAlias = Annotated[Mapping[str, int], table_of(read_count)]
Sizes: TypeAlias = Annotated[Mapping[str, int], table_of(read_size)]
Integers: TypeAlias = Annotated[Mapping[str, int], table_of(read_integer)]
Position: TypeAlias = Annotated[tuple[int, int], pair_of("[column, row]")]
