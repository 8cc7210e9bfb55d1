"""Checks the arguments of the public functions against their annotations.

A wrong one is then a `TypeError` that names it, and not a failure somewhere deep in a link. An
annotation is evaluated when its parameter is first used, so it may name a module that is slow to
import, as `fitlink.plan.PlanSource` does.

Values are checked by code that the commands share, which knows no parameter's name. Its `LinkError`
becomes an `ArgumentError` here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from types import GenericAlias, NoneType, UnionType

from fitlink.diagnostics import ArgumentError, LinkError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, ParamSpec, TypeAlias, TypeVar

    Parameters = ParamSpec("Parameters")
    Result = TypeVar("Result")

Path: TypeAlias = str | bytes | PathLike[str] | PathLike[bytes]
Buffer: TypeAlias = bytes | bytearray | memoryview
Source: TypeAlias = str | PathLike[str] | Buffer  # A file's path, or its contents.
Output: TypeAlias = str | PathLike[str] | None

SINGLE = (str, bytes, bytearray, memoryview, PathLike)  # They can be iterated, or look like one.
WORDS: dict[object, str] = {
    **dict.fromkeys((bytes, bytearray, memoryview), "bytes"),
    **dict.fromkeys((Iterable, Sequence), "a list"),
    PathLike: "a path",
    Mapping: "a mapping",
    Callable: "a function",
    NoneType: "None",
    int: "an int",
}
# The codes of diagnostics that a wrong value causes, and the parameters that can hold such a value.
CAUSES = {
    "bad-alignment": "alignment",
    "bad-module": "root kind",
    "bad-option": "args shrink entry output in_place at room stack_end by filter budget format top",
    "bad-prefix": "prefix",
    "bad-section": "section",
    "bad-source": "source",
    "bad-symbol": "symbol size_symbol prefix",
    "bad-target": "target description entries keep",
    "bad-version": "tvm",
    "no-builder": "target",
    "no-input": "inputs files",
    "unknown-form": "form output",
    "unknown-function": "entries plan",
    "unknown-option": "args",
    "unknown-target": "target",
}


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    code = function.__code__
    positional, annotations = code.co_varnames[: code.co_argcount], function.__annotations__

    @functools.cache
    def choices(name: str) -> tuple[Any, ...]:
        hint = annotations.get(name, object)
        return _choices(eval(hint, function.__globals__) if isinstance(hint, str) else hint)

    @functools.wraps(function)
    def call(*values: Any, **keywords: Any) -> Result:
        given = [_check(n, value, choices(n)) for n, value in zip(positional, values, strict=False)]
        for name, value in keywords.items():
            keywords[name] = _check(name, value, choices(name))
        try:
            return function(*given, *values[len(given) :], **keywords)
        except LinkError as failure:
            if names := _at_fault(failure, dict(zip(positional, given, strict=False)) | keywords):
                raise ArgumentError(*failure.diagnostics, arguments=names) from None
            raise

    return call


def _at_fault(failure: LinkError, arguments: Mapping[str, object]) -> list[str]:
    """The arguments that were given and may have caused the failure."""
    errors = (each for each in failure.diagnostics if each.severity == "error")
    causes = {name for each in errors for name in CAUSES.get(each.code, "").split()}
    return [name for name, value in arguments.items() if name in causes and value is not None]


def _choices(hint: Any) -> tuple[Any, ...]:
    return hint.__args__ if isinstance(hint, UnionType) else (hint,)


def _kind(hint: Any) -> Any:
    return hint.__origin__ if isinstance(hint, GenericAlias) else hint


def _check(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    """Return the value, or a list if it was an iterator, which checking uses up."""
    for hint in choices:
        kind = _kind(hint)
        if kind in (Iterable, Sequence):
            if isinstance(value, Iterable) and not isinstance(value, SINGLE):
                inner = _choices(hint.__args__[0])
                return [_check(f"{name}[{at}]", each, inner) for at, each in enumerate(value)]
        elif _is_a(value, kind):
            return value
    words = dict.fromkeys(WORDS.get(kind) or f"a {kind.__name__}" for kind in map(_kind, choices))
    raise TypeError(f"{name} must be {' or '.join(words)}, not {type(value).__name__}")


def _is_a(value: Any, kind: Any) -> bool:
    """NumPy's numbers and arrays, and mapped files, count as numbers and bytes."""
    if isinstance(value, kind):
        return True
    if kind in (bool, int, float):
        return hasattr(value, "__index__" if kind is int else "__float__")
    if kind is not memoryview:
        return False
    try:
        return memoryview(value).ndim > 0
    except TypeError:
        return False
