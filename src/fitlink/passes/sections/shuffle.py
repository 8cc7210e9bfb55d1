"""--shuffle-sections, which shows up code that depends on the order of the link by accident."""

from random import Random

from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle
from fitlink.model.patterns import matches
from fitlink.model.statements import Rule, Script

REVERSE = -1
# The start-up files begin and end these, so the order is no accident.
ORDERED = (b".init", b".fini", b".ctors", b".dtors", b".jcr", b".tm_clone_table")


def shuffle_sections(script: Script, shuffles: list[tuple[bytes, int]]) -> None:
    """Sections move only within their rule, and not in one that sorts them."""
    rules = [rule for each in script.outputs() for rule in each.rules if not _is_sorted(rule)]
    for glob, seed in shuffles:
        random = Random(seed or None)
        for rule in rules:
            sections = rule.members.handles()
            places = [at for at, each in enumerate(sections) if _moves(each, glob)]
            sources = places[::-1] if seed == REVERSE else random.sample(places, len(places))
            moves = dict(zip(places, sources, strict=True))
            rule.members.replace([sections[moves.get(at, at)].id for at in range(len(sections))])


def _is_sorted(rule: Rule) -> bool:
    """The rules that the linker makes for orphans say SORT_NONE only to escape --sort-section."""
    sorts = {order for selector in rule.selectors for order in selector.sort}
    return bool(rule.file_sort or (sorts if rule.place else sorts - {"none"}))


def _moves(section: SectionHandle, glob: bytes) -> bool:
    is_fixed = section.state & (kinds.SYNTHETIC | kinds.UNWIND) or section.name in ORDERED
    return bool(section.flags & elf.SHF_ALLOC) and not is_fixed and matches(glob, section.name)
