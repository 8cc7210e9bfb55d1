"""What the linker says of itself: its help, and its default layout as a script."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink import targets
from fitlink.diagnostics import show
from fitlink.model.graph import Graph
from fitlink.model.options.keywords import KEYWORDS
from fitlink.model.options.table import OPTIONS
from fitlink.model.statements import Script
from fitlink.passes.inputs.effective_options import effective_options
from fitlink.passes.sections.join_scripts import default_statements
from fitlink.script.render import render_sections
from fitlink.targets import cpus
from fitlink.version import LINKER_LINE

if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.options.table import Row

HELP_COLUMN = 38
ONE_DASH = ("dn", "dy", "dc", "dp", "dT", "flavor", "flto", "flto-partition", "fuse-ld")
RULE = "=" * 50


def spellings(row: Row) -> list[str]:
    names, argument = row[0].split(), row[1]
    optional = f"[={argument[1:-1]}]" if argument.startswith("[") else None
    written = []
    for name in names:
        short = len(name) == 1 or name[0].isupper() or name in ONE_DASH
        required = argument and (" " if len(name) == 1 else "=") + argument
        written.append(("-" if short else "--") + name + (optional or required))
    return written


def keyword_spellings(row: Row) -> list[str]:
    return [f"-z {name}{f'={row[1]}' if row[1] else ''}" for name in row[0].split()]


def option_groups() -> dict[str, list[tuple[list[str], str]]]:
    groups = {title: [(spellings(row), row[3]) for row in rows] for title, rows in OPTIONS.items()}
    return groups | {"Keywords": [(keyword_spellings(row), row[3]) for row in KEYWORDS]}


def help_text() -> str:
    lines = ["Usage: ld.fitlink [OPTION | FILE | @RESPONSE-FILE]..."]
    for title, rows in option_groups().items():
        lines += ["", f"{title}:"]
        for names, meaning in rows:
            head = f"  {', '.join(names)}"
            if len(head) >= HELP_COLUMN:
                lines.append(head)
                head = ""
            lines.append(head.ljust(HELP_COLUMN) + meaning)
    # libtool looks for the first of these lines.
    formats = " ".join(cpu.format for cpu in cpus.CPUS.values())
    lines += ["", f"fitlink: supported targets: {formats} binary ihex srec"]
    lines.append(f"fitlink: supported emulations: {show(b' '.join(cpus.EMULATIONS))}")
    return "\n".join(lines)


def answer(options: Options) -> str:
    """What -V, --print-sysroot or --print-output-format prints."""
    if options.question == "emulations":  # Makefiles search these lines for their value of -m.
        names = "".join(f"\n   {show(name)}" for name in cpus.EMULATIONS)
        return f"{LINKER_LINE}\n  Supported emulations:{names}"
    if options.question == "sysroot":
        return show(options.sysroot)
    return options.format or cpus.CPUS[_machine(options)].format


def _machine(options: Options) -> tuple[int, int]:
    return cpus.EMULATIONS.get(options.emulation or b"", cpus.DEFAULT)


def default_script(options: Options) -> str:
    """Build tools cut the script out from between the two rules."""
    machine, graph = _machine(options), Graph()
    options = effective_options(options, Script(), machine, graph)
    target = targets.target_class(*machine)(graph, options)
    script = render_sections(default_statements(options, target))
    return f"using internal linker script:\n{RULE}\nENTRY(_start)\n{script}{RULE}"
