"""`fitlink.jit`: from objects' bytes to addresses that can be called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from ctypes import CDLL
from typing import TYPE_CHECKING, Self

from fitlink.api.linking import make_options
from fitlink.native.host import require_linux
from fitlink.parameters import Buffer, Path, checked

if TYPE_CHECKING:
    from fitlink.diagnostics import Diagnostic
    from fitlink.jitlink.modules import Module


class Loaded:
    """Code in this process's memory. It stays there until `close`, even if this object is lost."""

    def __init__(self, module: Module, warnings: list[Diagnostic]) -> None:
        self._module = module
        self.warnings = warnings

    @property
    def closed(self) -> bool:
        return not self._module.is_open

    @property
    def symbols(self) -> dict[str, int]:
        """The address of each global function and variable, hidden ones too."""
        return self._module.hidden | self._module.public

    def address(self, name: str) -> int:
        """The address of a global function or variable. Raises `KeyError` if there is none."""
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, not {type(name).__name__}")
        module = self._module
        if not module.is_open:
            raise ValueError("this code has been closed")
        return module.public[name] if name in module.public else module.hidden[name]

    def close(self) -> None:
        """Run the destructors and free the memory, once no other loaded code needs it."""
        self._module.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, cause: object, traceback: object) -> None:
        self.close()

    def __repr__(self) -> str:
        names = list(self.symbols)
        shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        return f"<Loaded: {'closed' if self.closed else shown or 'no symbols'}>"


@checked
def jit(
    inputs: Iterable[Path | Buffer],
    *,
    require: Iterable[str] = (),
    symbols: Mapping[str, int] | None = None,
    modules: Iterable[Loaded | CDLL] | None = None,
    debug: bool = False,
    perf: bool = False,
) -> Loaded:
    """Link objects and archives into this process, and run their constructors. Raises `LinkError`.

        with fitlink.jit([object_bytes], symbols={"bias": address}) as loaded:
            f = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int)(loaded.address("f"))

    An input is a path (`str` or `Path`) or the bytes of a file. An archive gives only the members
    that the objects need, and those that define the names in `require`. An undefined name is looked
    for in `symbols`, then in `modules`, then in the process. By default, `modules` is all the
    loaded code that is open, the latest first. `debug` shows the code to gdb, and `perf` to perf.
    """
    require_linux("fitlink.jit")  # Other hosts do not have the next two modules.
    from fitlink.jitlink.linking import link_into_memory
    from fitlink.jitlink.modules import Module

    given = {} if symbols is None else _addresses(symbols)
    searched = None if modules is None else _searchable(modules)
    options, module = make_options(inputs, ()), Module()
    options.required = [name.encode("utf-8", "surrogateescape") for name in require]
    try:
        image = link_into_memory(
            options, lambda name: module.find(name, given, searched), debug=debug, perf=perf
        )
        module.start(image)
    except BaseException:
        module.close()
        raise
    return Loaded(module, image.warnings)


def _addresses(symbols: Mapping[str, int]) -> dict[str, int]:
    for name, address in symbols.items():
        if not isinstance(name, str):
            raise TypeError(f"symbols: the name {name!r} must be a str")
        if not isinstance(address, int):
            raise TypeError(f"symbols[{name!r}] must be an int, not {type(address).__name__}")
        if not 0 <= address < 1 << 64:
            raise ValueError(f"symbols[{name!r}] is not an address: {address:#x}")
    return dict(symbols)


def _searchable(modules: Iterable[Loaded | CDLL]) -> list[Module | int]:
    found: list[Module | int] = []
    for each in modules:
        if isinstance(each, Loaded) and each.closed:
            raise ValueError("modules holds code that has been closed")
        found.append(each._module if isinstance(each, Loaded) else each._handle)
    return found
