"""Deciding, once the inputs are known, what the command line left to the script and the CPU."""

from fitlink import targets
from fitlink.diagnostics import error
from fitlink.model.graph import Graph
from fitlink.model.options import Options
from fitlink.model.statements import Script
from fitlink.targets.cpus import CPUS

FREEBSD = "-freebsd"


def effective_options(
    options: Options, script: Script, machine: tuple[int, int], graph: Graph
) -> Options:
    kind, paged = targets.target_class(*machine), options.paged
    hosted = kind.is_hosted(graph, options)
    is_placed = bool(script.replaces_default or script.regions or options.section_starts)
    max_page_size = options.max_page_size or max(kind.page_size, options.common_page_size)
    separate_code, relro = options.separate_code, options.relro
    if options.execute_only and separate_code is None:
        separate_code = True
    strip = "debug" if options.strip and options.retained_list else options.strip
    # Such an image applies its own relocations before any memory is protected.
    relocates_itself = script.replaces_default and options.pie and options.no_interpreter
    is_open = options.text_relocations is None and relocates_itself
    return options.replace(
        format=_checked_format(options.format, machine),
        for_freebsd=options.format.endswith(FREEBSD),
        strip=strip if options.section_headers else "all",
        text_relocations=True if is_open else options.text_relocations,
        bare_metal=not hosted and (is_placed or kind.defaults_to_bare_metal(options)),
        optimize=options.optimize if hosted else max(options.optimize, 2),
        max_page_size=max_page_size,
        common_page_size=options.common_page_size or min(kind.common_page_size, max_page_size),
        separate_code=kind.separate_code and paged if separate_code is None else separate_code,
        relro=kind.relro and hosted and paged if relro is None else relro,
    )


def _checked_format(asked: str, machine: tuple[int, int]) -> str:
    """A boot loader that wants ELF32 must not be given ELF64 in silence."""
    if not asked.startswith("elf"):
        return asked
    own = CPUS[machine].format
    generic, branded = f"elf{8 * machine[1]}-little", own.replace("little", "") + FREEBSD
    if asked not in ("elf", own, generic, branded):
        notes = ["objcopy -O converts the output"]
        raise error("bad-option", f"cannot write {asked}; this link is {own}", notes=notes)
    return "elf"
