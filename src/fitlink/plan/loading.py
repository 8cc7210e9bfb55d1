"""From a file or Python data to a checked `Plan`."""

import dataclasses
import json
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

from fitlink.diagnostics import error
from fitlink.files import read_named, split_encoding
from fitlink.parameters import Source, checked
from fitlink.plan.model import FORMAT_VERSION, Plan
from fitlink.plan.values import Mistake, read_count, record_of, show_key

PlanSource: TypeAlias = Plan | Mapping[str, object] | Source


@checked
def load_plan(source: PlanSource) -> Plan:
    """Read a plan from a file's path or bytes, a mapping of the same shape, or a `Plan`.

    plan = fitlink.load_plan({"memory": {"ram": {"size": "64K"}}})
    """
    if isinstance(source, Plan | Mapping):
        path = source.path if isinstance(source, Plan) else ""
    else:
        source, path = read_named(source)
    with mistakes_in(path):
        data = source if isinstance(source, Plan | Mapping) else parse(source, path)
        check_version(data)
        plan = record_of(Plan)(data, ())
    # Order breaks the solver's ties, and tools that write JSON do not keep it.
    return dataclasses.replace(plan, buffer=dict(sorted(plan.buffer.items())), path=path)


@contextmanager
def mistakes_in(path: str) -> Iterator[None]:
    """Report a `Mistake` as a diagnostic that names the file and the key."""
    try:
        yield
    except Mistake as mistake:
        key = show_key(mistake.key)
        message = f"{key}: {mistake.message}" if key else mistake.message
        raise error("bad-plan", message, place=path, notes=mistake.notes, key=key) from None


def check_version(data: object) -> None:
    """This comes first, since a later format may have keys that this one has not."""
    version = data.get("version") if isinstance(data, Mapping) else getattr(data, "version", None)
    if version is not None and read_count(version, ("version",)) != FORMAT_VERSION:
        raise Mistake(("version",), f"this fitlink reads format {FORMAT_VERSION}, not {version}")


def decode(data: bytes) -> str:
    """Decode text as editors save it: UTF-8 or UTF-16, with any line ends."""
    encoding, data = split_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as cause:
        line = data.count(b"\n", 0, cause.start) + 1
        raise Mistake((), f"line {line} is not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(data: bytes, path: str) -> object:
    text = decode(data)
    is_json = text.lstrip().startswith("{") or path.lower().endswith(".json")
    try:
        return json.loads(text, object_pairs_hook=unique) if is_json else tomllib.loads(text)
    except ValueError as cause:
        raise Mistake((), f"not valid {'JSON' if is_json else 'TOML'}: {cause}") from None
    except RecursionError:
        raise Mistake((), "nested too deeply to be a plan") from None


def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """JSON would keep the last of two equal keys, and a buffer would be lost."""
    table: dict[str, object] = {}
    for name, value in pairs:
        if name in table:
            raise Mistake((), f"{name!r} is given twice")
        table[name] = value
    return table
