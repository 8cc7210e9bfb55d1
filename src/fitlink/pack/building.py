"""From source to a module: finds the builder for a target and calls it.

A builder is a function `(source, target) -> Module`. A package adds one with an entry point:

    [project.entry-points."fitlink.builders"]
    my-npu = "my_package:build"
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from fitlink.diagnostics import error, suggest
from fitlink.native.host import to_gnu_quoting
from fitlink.pack.module import Module
from fitlink.parameters import checked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

Builder: TypeAlias = Callable[..., Module]  # It is given the source and the `Target`.

ENTRY_POINTS = "fitlink.builders"
BUILT_IN = {
    "c": "fitlink.pack.compilers:build_host",
    "cortex-m": "fitlink.pack.compilers:build_cortex_m",
    "riscv": "fitlink.pack.compilers:build_riscv",
    "amdgpu": "fitlink.pack.compilers:build_amdgpu",
}
_registered: dict[str, Builder] = {}


class Target:
    """A kind of device, and how to compile for it.

    `description` is the kind and then any compiler flags, as a shell would split them:
    `"cortex-m -mcpu=cortex-m4"`. `compiler` replaces the builder's own choice, and `builder` the
    builder itself. A builder leaves assertions out when `assertions` is false.
    """

    @checked
    def __init__(
        self,
        description: str,
        *,
        flags: Iterable[str] = (),
        compiler: str | None = None,
        script: str | os.PathLike[str] | None = None,
        link_args: Iterable[str] = (),
        builder: Builder | None = None,
        assertions: bool = True,
    ) -> None:
        try:
            self.kind, *given = split_command(description)
        except ValueError:
            message = f"{description!r} is not a target's kind followed by flags"
            raise error("bad-target", message) from None
        self.flags = [*given, *flags]
        self.compiler = compiler
        self.script = script
        self.link_args = list(link_args)
        self.builder = builder
        self.assertions = assertions

    def __repr__(self) -> str:
        return f"<Target {' '.join([self.kind, *self.flags])}>"


@checked
def register_builder(kind: str, builder: Builder) -> None:
    """Use `builder` for a kind of target in this process, in preference to any installed one.

    register_builder("my-npu", lambda source, target: Module("my-npu", assemble(source)))
    """
    _registered[kind] = builder


@checked
def build(source: object, target: Target | str, *, assertions: bool = True) -> Module:
    """Build a module. The built-in builders take C as text, a path, or a list of either.

    kernel = fitlink.build("int f(void) { return 1; }", "cortex-m -mcpu=cortex-m4")
    """
    import copy

    target = Target(target) if isinstance(target, str) else copy.copy(target)
    target.assertions &= assertions
    module = (target.builder or find_builder(target.kind))(source, target)
    if not isinstance(module, Module):
        raise error(
            "bad-builder", f"the builder for {target.kind} returned {module!r}, not a Module"
        )
    return module


def find_builder(kind: str) -> Builder:
    from importlib.metadata import EntryPoint, entry_points

    if kind in _registered:
        return _registered[kind]
    known = {name: EntryPoint(name, value, ENTRY_POINTS) for name, value in BUILT_IN.items()}
    installed = entry_points(group=ENTRY_POINTS)
    offers = sorted({point.value for point in installed.select(name=kind)})
    if len(offers) > 1:
        message = f"several packages offer a builder for {kind}: {', '.join(offers)}"
        raise error("bad-builder", message, notes=["choose one with Target(builder=...)"])
    known |= {point.name: point for point in installed}
    if kind not in known:
        kinds = sorted({*known, *_registered})
        notes = [f"there are builders for: {', '.join(kinds)}", *suggest(kind, kinds)]
        raise error(
            "no-builder", f"no builder for targets of kind {kind!r}", notes=notes, kinds=kinds
        )
    try:
        builder: Builder = known[kind].load()
    except (ImportError, AttributeError) as cause:
        message = f"cannot load {known[kind].value}, the builder for {kind}: {cause}"
        raise error("bad-builder", message) from cause
    return builder


def split_command(text: str) -> list[str]:
    """As a shell would, but leave the backslashes of a Windows path."""
    import shlex

    return shlex.split(os.fsdecode(to_gnu_quoting(os.fsencode(text))))
