"""Linking from Python: paths or bytes in, an image out. No subprocess and no temporary file."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from fitlink.diagnostics import ArgumentError, Diagnostic, LinkError
from fitlink.driver import run_link
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, SectionHeader, Symbol
from fitlink.model.options import Input, Options
from fitlink.model.options.arguments import parse_arguments
from fitlink.model.outcome import Outcome
from fitlink.native.host import normalize_path
from fitlink.parameters import Buffer, Path, checked
from fitlink.passes.inputs.search_paths import Finder

TYPE_CHECKING = False  # Importing `typing` would take longer than a small link.
if TYPE_CHECKING:
    import fitlink.plan
    from fitlink.placement import Solution
else:
    fitlink = sys.modules["fitlink"]  # It imports `plan`, which is slow, only when that is used.


class Linked:
    """The result of a link. `listing` is what options such as --trace would have printed."""

    placement: Solution | None = None  # Where a plan's items went.

    def __init__(self, image: Buffer, warnings: list[Diagnostic], listing: str) -> None:
        self.image = image
        self.warnings = warnings
        self.listing = listing

    def __repr__(self) -> str:
        return f"<Linked: {len(self.image)} bytes, {len(self.warnings)} warnings>"

    def __getstate__(self) -> dict[str, object]:
        """Leave out what is read from the image on demand, and the memory that it lies in."""
        kept = {name: getattr(self, name) for name in ("warnings", "listing", "placement")}
        return {"image": bytes(self.image), **kept}

    @cached_property
    def elf(self) -> Image:
        return Image(self.image)

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        """The defined symbols by name. A global one hides local ones."""
        named = (
            symbol
            for symbol in self.elf.symbols
            if symbol.section and symbol.type not in (elf.STT_FILE, elf.STT_SECTION)
        )
        return {os.fsdecode(symbol.name): symbol for symbol in named}

    @cached_property
    def sections(self) -> dict[str, SectionHeader]:
        return {os.fsdecode(section.name): section for section in self.elf.sections[1:]}

    def read(self, section: str) -> bytes:
        """A section's bytes."""
        header = self.sections[section]
        return bytes(header.size if header.type == elf.SHT_NOBITS else self.elf.contents(header))


@checked
def link(
    inputs: Iterable[Path | Buffer] = (),
    *,
    args: Iterable[Path] = (),
    output: Path | None = None,
    shared: bool = False,
    pie: bool = False,
    static: bool = False,
    gc_sections: bool = False,
    shrink: bool | Iterable[str] = False,
    entry: str | None = None,
    script: Path | Buffer | None = None,
    plan: fitlink.plan.PlanSource | None = None,
    map_inputs: bool = False,
) -> Linked:
    """Link objects, archives and libraries. Raises `LinkError`.

        linked = fitlink.link([object_bytes, "libgfx.a"], shared=True)
        print(hex(linked.symbols["draw"].address), len(linked.image))

    An input or the script is a path (`str` or `Path`) or the bytes of a file. `args` are GNU ld's
    options. They come before the inputs; backward references resolve, so `-l` may be among them.
    `shrink` is true for all the techniques of --shrink, or else lists their names.
    `map_inputs` maps the inputs and the output file. That is quicker for large links, but a file
    that is cut short then raises SIGBUS.
    """
    if shared and pie:
        problem = Diagnostic("bad-option", "the output cannot be both a shared library and a PIE")
        raise ArgumentError(problem, arguments=["shared", "pie"])
    flags = {"-shared": shared, "-pie": pie, "-static": static, "--gc-sections": gc_sections}
    words: list[Path] = [flag for flag, wanted in flags.items() if wanted]
    techniques = "" if isinstance(shrink, bool) else ",".join(shrink)
    words += [f"--shrink={techniques}"] if techniques or shrink is True else []
    words += ["-e", entry] if entry is not None else []
    words += ["-o", output] if output is not None else []
    options = make_options(inputs, [*words, *args], script, plan)
    options.map_inputs = map_inputs
    options.keeps_image = True
    outcome = link_with_options(options)
    listing = "".join(f"{line}\n" for line in outcome.listing + outcome.remarks)
    linked = Linked(outcome.image or b"", outcome.diagnostics, listing)
    linked.placement = outcome.placement
    return linked


def make_options(
    inputs: Iterable[Path | Buffer],
    words: Iterable[Path],
    script: Path | Buffer | None = None,
    plan: fitlink.plan.PlanSource | None = None,
    labels: Mapping[int, bytes] | None = None,
) -> Options:
    """`labels` has the names that messages give to inputs in memory, by their positions."""
    options = Options()
    if isinstance(plan, (bytes, bytearray, memoryview)):  # To the options, bytes are a path.
        plan = fitlink.plan.load_plan(plan)
    options.plan = os.fsencode(plan) if isinstance(plan, (str, os.PathLike)) else plan
    add_arguments(words, options)
    for number, each in enumerate(inputs):
        add_input("file", (labels or {}).get(number, b"<input %d>" % number), each, options)
    if script is not None:
        add_input("script", b"<script>", script, options)
    return options


def add_arguments(words: Iterable[Path], options: Options) -> None:
    earlier = list(options.arguments)
    parse_arguments([os.fsencode(word) for word in words], options)
    options.arguments[:0] = earlier


def link_with_options(
    options: Options, make_outcome: Callable[[], Outcome] | None = None
) -> Outcome:
    """Link, and let go of the link's memory, whether it succeeds or fails."""
    outcome = make_outcome() if make_outcome else Outcome(options)
    try:
        run_link(Finder(options), outcome)
        return outcome
    except LinkError as failure:
        diagnostics = [*outcome.diagnostics, *failure.diagnostics]
        _forget_frames(failure)
    del outcome
    raise LinkError(*diagnostics)  # Not in the handler, where the other would be its context.


def _forget_frames(failure: BaseException | None) -> None:
    """Whatever in the link kept an exception is in a cycle with it, through its traceback."""
    while failure:
        failure.__traceback__, failure = None, failure.__context__


def add_input(kind: str, label: bytes, source: Path | Buffer, options: Options) -> None:
    if isinstance(source, (str, os.PathLike)):
        item = Input(kind, normalize_path(os.fsencode(source)), options.mode)
    else:
        item = Input(kind, label, options.mode, source)
    options.inputs.append(item)
    options.arguments += [b"-T", item.name] if kind == "script" else [item.name]
