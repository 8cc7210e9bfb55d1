"""Giving each input section to the first rule that takes it, and later listing each rule's own.

Matching comes before garbage collection, because KEEP and /DISCARD/ decide what is collected.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.files import InputFile
from cython.cimports.fitlink.model.graph import Graph, SectionRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.patterns import PatternSet, glob_matches
from cython.cimports.fitlink.model.statements import OutputSection, Rule, Script, Selector
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import find_byte, span_of, text_length, text_to_bytes
from cython.cimports.fitlink.native.memory import push, push_index
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Span, SpanRef, u32, u64
from cython.cimports.fitlink.passes.sections.match import Choice, ChoiceRef, ChoiceVector

from fitlink.model.statements import DISCARD

LOOK_AHEAD = cython.declare(Index, 12)
CACHE_LINE = cython.declare(u64, 64)


def match_sections(graph: Graph, script: Script, by_priority: list[OutputSection]) -> list[Rule]:
    """Return the rules. A section's `rule` is a position in that list, from 1."""
    is_scripted = script.replaces_default or bool(script.insertions or script.overwrites)
    # As in GNU ld, KEEP holds where an earlier rule places the section, or its ONLY_IF fails.
    keepers = Choices(graph, by_priority, only_kept=True) if is_scripted else None
    while True:
        matcher: Matcher = Matcher(graph, by_priority, keepers)
        matcher.run_on_rows(graph.section_count, graph.thread_pool)
        unmet = _first_unmet_constraint(graph, by_priority)
        if unmet is None:
            return matcher.choices.rules
        # The section takes no inputs, but as in GNU ld it still separates its neighbours.
        unmet.name, unmet.commands, unmet.constraint, unmet.segment_names = DISCARD, [], "", None


def gather_members(graph: Graph, rules: list[Rule]) -> dict[bytes, Members]:
    """Give each rule its live sections, in input order. Return those of no rule, by name."""
    for rule in rules:
        rule.members = Members(graph)
    lists: list[Members] = [rule.members for rule in rules]
    orphans: dict[bytes, Members] = {}
    members: Members
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        section = graph.sections + number
        if not section.state & kinds.LIVE:
            continue
        if section.rule:
            members = lists[section.rule - 1]
        else:
            name = text_to_bytes(section.name)
            if name not in orphans:
                orphans[name] = Members(graph)
            members = orphans[name]
        push_index(graph.arena, cython.address(members.ids), number)
    return orphans


def _first_unmet_constraint(graph: Graph, outputs: list[OutputSection]) -> OutputSection | None:
    if not any([section.constraint for section in outputs]):
        return None
    writable = set()
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        if graph.sections[number].flags & elf.SHF_WRITE:
            writable.add(graph.sections[number].rule)
    first = 1
    for section in outputs:
        end = first + len(section.rules)
        found = "ONLY_IF_RO" if writable.isdisjoint(range(first, end)) else "ONLY_IF_RW"
        if section.constraint and section.constraint != found:
            return section
        first = end
    return None


@cython.final
@cython.cclass
class Choices(PatternSet):
    """Every section glob of a layout, each with the conditions of its rule."""

    graph: Graph
    rules: list[Rule]  # The choices point into their patterns.
    choices: ChoiceVector
    paths: SpanRef
    member_names: SpanRef

    def __init__(self, graph: Graph, outputs: list[OutputSection], only_kept: bool = False) -> None:
        super().__init__(graph.arena)
        self.graph = graph
        self.rules = []
        size: u64 = len(graph.files) * cython.sizeof(Span)
        self.paths = cython.cast(SpanRef, graph.arena.allocate(size))
        self.member_names = cython.cast(SpanRef, graph.arena.allocate(size))
        file: InputFile
        rule: Rule
        number: Index
        for number, file in enumerate(graph.files):
            self.paths[number], self.member_names[number] = span_of(file.path), span_of(file.member)
        push(graph.arena, cython.address(self.choices), cython.sizeof(Choice))
        number = 0
        for section in outputs:
            discarded: u32 = kinds.SCRIPT_DISCARDED if section.name == DISCARD else 0
            for rule in section.rules:
                number += 1
                if rule.keep or not only_kept:
                    self.add_rule(rule, number, discarded or kinds.KEPT * rule.keep)

    @cython.cfunc
    def add_rule(self, rule: Rule, number: Index, state: u32) -> None:
        selector: Selector
        self.rules.append(rule)
        for selector in rule.selectors:
            self.add(selector.glob)
            added = push(self.arena, cython.address(self.choices), cython.sizeof(Choice))
            choice = self.choices.data + added
            choice.rule, choice.state = number, state
            choice.with_flags, choice.without_flags = rule.with_flags, rule.without_flags
            if rule.file != b"*":
                choice.file = span_of(rule.file)
            excluded: tuple[bytes, ...] = rule.excluded + selector.excluded
            if excluded:
                size: u64 = len(excluded) * cython.sizeof(Span)
                choice.excluded = cython.cast(SpanRef, self.arena.allocate(size))
                for glob in excluded:
                    choice.excluded[choice.excluded_count] = span_of(glob)
                    choice.excluded_count += 1

    def rule_for(self, number: Index) -> int:
        """The position, from 1, of the first rule that takes a section, or 0."""
        return self.choice_for(self.graph.sections + number).rule

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def choice_for(self, section: SectionRef) -> ChoiceRef:
        pattern = self.first_match(section.name, text_length(section.name), section)
        return self.choices.data + pattern

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def accepts(self, pattern: Index, context: cython.p_void) -> cython.bint:
        choice = self.choices.data + pattern
        section = cython.cast(SectionRef, context)
        if section.flags & choice.without_flags or ~section.flags & choice.with_flags:
            return False
        path, member = self.paths[section.file], self.member_names[section.file]
        if choice.file.data and not _names_file(choice.file, path, member):
            return False
        for i in range(choice.excluded_count):
            if _excludes_file(choice.excluded[i], path, member):
                return False
        return True


def file_matches(glob: bytes, file: InputFile, excluding: bool) -> bool:
    """Whether a rule's glob, or with `excluding` one of EXCLUDE_FILE, means this file."""
    path, member = span_of(file.path), span_of(file.member)
    if excluding:
        return bool(_excludes_file(span_of(glob), path, member))
    return bool(_names_file(span_of(glob), path, member))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _names_file(glob: Span, path: Span, member: Span) -> cython.bint:
    """`archive:member`, with either side left out, or else a file's or a member's name."""
    own = member if member.size else path
    drive: u64 = 2 if _has_drive(glob) else 0
    colon = cython.cast(Bytes, find_byte(glob.data + drive, ord(":"), glob.size - drive))
    if not colon:
        return _matches(glob, own) or (member.size and _is_archive_named(glob, path))
    before = Span(glob.data, colon - glob.data)
    after = Span(colon + 1, glob.size - before.size - 1)
    if (before.size != 0) != (member.size != 0) or (after.size and not _matches(after, own)):
        return False
    return not before.size or _matches(before, path)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _has_drive(glob: Span) -> cython.bint:
    """Whether it begins as `C:/` does."""
    if glob.size < 3 or glob.data[1] != ord(":") or glob.data[2] != ord("/"):
        return False
    return ord("a") <= glob.data[0] <= ord("z") or ord("A") <= glob.data[0] <= ord("Z")


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _excludes_file(glob: Span, path: Span, member: Span) -> cython.bint:
    return _names_file(glob, path, member) or _matches(glob, path)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _matches(glob: Span, name: Span) -> cython.bint:
    return glob_matches(glob.data, glob.size, name.data, name.size)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_archive_named(name: Span, path: Span) -> cython.bint:
    """A name with no wildcard may be an archive's whole path, and then means all its members."""
    for i in range(name.size):
        if name.data[i] in b"*?[":
            return False
    return _matches(name, path)


@cython.final
@cython.cclass
class Matcher(Task):
    graph: Graph
    choices: Choices
    keepers: Choices

    def __init__(self, graph: Graph, outputs: list[OutputSection], keepers: Choices | None) -> None:
        self.graph = graph
        self.choices = Choices(graph, outputs)
        self.keepers = self.choices if keepers is None else keepers

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for number in range(max(first, kinds.FIRST_SECTION), end):
            section = self.graph.sections + number
            if number + LOOK_AHEAD < end:
                prefetch(section[LOOK_AHEAD].name)
                prefetch(section[LOOK_AHEAD].name + CACHE_LINE)
            choice = self.choices.choice_for(section)
            section.rule = choice.rule
            section.state = section.state & ~(kinds.KEPT | kinds.SCRIPT_DISCARDED) | choice.state
            if self.keepers is not self.choices and not choice.state:
                section.state |= self.keepers.choice_for(section).state & kinds.KEPT
            if section.state & kinds.SYNTHETIC and not section.file:
                live: u32 = 0 if choice.state == kinds.SCRIPT_DISCARDED else kinds.LIVE
                section.state = section.state & ~kinds.LIVE | live
        return 0
