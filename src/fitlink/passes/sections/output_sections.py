"""Building the output sections from their rules: order within them, attributes, and orphans."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.lookahead import section_at
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.statements import Assignment, Data, OutputSection, Rule, Script
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, u32, u64
from cython.cimports.fitlink.passes.sections.output_sections import Summary, SummaryRef

from fitlink.model.handles import add_section
from fitlink.model.statements import DISCARD, DOT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.statements import Expression
    from fitlink.targets.cpus import Cpu

# An output section has the first set of flags if any input does, and the second if all do.
FLAGS_OF_ANY = cython.declare(u32, elf.SHF_WRITE | elf.SHF_ALLOC | elf.SHF_EXECINSTR | elf.SHF_TLS)
FLAGS_OF_ALL = cython.declare(u32, elf.SHF_MERGE | elf.SHF_STRINGS | elf.SHF_LINK_ORDER)
BATCH = cython.declare(Index, 4096)
LEGACY_LISTS = (b".ctors", b".dtors")


def sort_members(script: Script, options: Options, word_size: int) -> None:
    section: OutputSection
    rule: Rule
    for section in script.outputs():
        for rule in _filled_rules(section):
            sort_rule(rule, options)
            if section.name in (b".init_array", b".fini_array") and _takes_legacy_lists(rule):
                _reverse_legacy_lists(rule, word_size)


@cython.cfunc
def _filled_rules(section: OutputSection) -> list[Rule]:
    return [
        command
        for command in section.commands
        if isinstance(command, Rule) and cython.cast(Rule, command).members.ids.count
    ]


@cython.cfunc
def _takes_legacy_lists(rule: Rule) -> bool:
    return any([selector.glob.startswith(LEGACY_LISTS) for selector in rule.selectors])


@cython.ccall
def sort_rule(rule: Rule, options: Options) -> None:
    if rule.members.ids.count > 1 and (
        options.sort_section
        or rule.file_sort
        or any([each.sort not in ((), ("none",)) for each in rule.selectors])
    ):
        from fitlink.passes.sections.sort_order import order_members

        order_members(rule, options.sort_section)


def _reverse_legacy_lists(rule: Rule, word_size: int) -> None:
    """.ctors and .dtors ran in the opposite direction to the arrays that they are put in."""
    for section in rule.members.handles():
        last = section.size - word_size
        if last > 0 and section.name.startswith(LEGACY_LISTS):
            section.relocations = [
                ((last - row[0]) % (1 << 64), *row[1:]) for row in section.relocations
            ]


def number_outputs(graph: Graph, script: Script) -> list[OutputSection]:
    """Number the output sections, tell their members, and give each a row for its symbols."""
    outputs: list[OutputSection] = script.outputs()
    rule: Rule
    section: OutputSection
    number: Index
    for number, section in enumerate(outputs, 1):
        section.number = number
        section.anchor = section.anchor or add_section(graph, section.name, elf.SHT_NULL, 0).id
        graph.sections[section.anchor].output = number
        for rule in _filled_rules(section):
            if rule.members.ids.count <= BATCH:
                _set_output(rule.members, 0, rule.members.ids.count, number)
            else:
                task: Numberer = Numberer(rule.members, number)
                task.run_in_batches(rule.members.ids.count, BATCH, graph.thread_pool)
    return outputs


@cython.final
@cython.cclass
class Numberer(Task):
    members: Members
    output: Index

    def __init__(self, members: Members, output: Index) -> None:
        self.members, self.output = members, output

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        _set_output(self.members, first, end, self.output)
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _set_output(members: Members, first: Index, end: Index, output: Index) -> cython.void:
    for i in range(first, end):
        members.graph.sections[members.ids.data[i]].output = output


def update_all(outputs: list[OutputSection], cpu: Cpu, options: Options) -> None:
    for section in outputs:
        update_attributes(section, cpu, options)


@cython.ccall
def update_attributes(
    section: OutputSection, cpu: Cpu, options: Options, expect_tables: cython.bint = False
) -> None:
    """Work out an output section's type, flags and alignment, and whether it exists at all.

    The linker's own tables count if they are not empty, or if we `expect_tables` to be filled.
    """
    summary = Summary(0, 0, elf.SHT_NULL, 0, 0, 0, 0, 0, False)
    has_data: cython.bint = False
    moves_dot: cython.bint = False
    for command in section.commands:
        if isinstance(command, Rule):
            rule: Rule = command
            _add_to(cython.address(summary), _summary_of(rule.members, expect_tables))
        elif isinstance(command, Assignment):
            assignment: Assignment = command
            moves_dot |= assignment.name == DOT and not _is_idle(assignment.value)
        else:
            has_data |= isinstance(command, Data)
    section.input_count, section.first_input = summary.count, summary.first
    # This holds even if what it keeps is empty.
    is_kept = bool(section.place and summary.any_state & kinds.KEPT)
    has_contents = bool(summary.has_bytes or has_data or moves_dot or is_kept)
    section.present = has_contents and section.name != DISCARD
    section.has_unwind_tables = bool(summary.any_state & kinds.UNWIND)
    section.has_mergeable = bool(summary.any_flags & elf.SHF_MERGE)
    section.has_link_order = bool(summary.any_flags & elf.SHF_LINK_ORDER)
    section.input_alignment = bit(summary.alignment)
    section.entry_size = summary.entry_size
    is_code = summary.all_flags & elf.SHF_EXECINSTR
    section.has_data = summary.type not in (elf.SHT_NULL, elf.SHT_NOBITS) and not is_code
    if summary.count:
        was_loaded = summary.any_flags & elf.SHF_ALLOC and summary.type != elf.SHT_NOBITS
        section.was_loaded = section.kind == "INFO" and bool(was_loaded)
        of_any: u32 = FLAGS_OF_ANY | cpu.large_flag
        of_all: u32 = FLAGS_OF_ALL | cpu.execute_only_flag
        section.flags = summary.any_flags & of_any | summary.all_flags & of_all
        section.type = summary.type
    else:
        # Data commands are read-only if they come first. A section that is only ever aligned,
        # with nothing to skip, takes no part in its region.
        section.flags = 0 if has_data and _begins_with_data(section) else elf.SHF_WRITE
        section.type = elf.SHT_NOBITS
    if section.reserves:
        section.flags |= elf.SHF_ALLOC
    if has_data or not summary.entry_size:
        section.flags &= ~(elf.SHF_MERGE | elf.SHF_STRINGS)
    if has_data:
        section.flags |= elf.SHF_ALLOC
        section.type = section.type if section.stored else elf.SHT_PROGBITS
    if section.name == b".text" and section.number and options.writable_text:  # Once it is placed.
        section.flags |= elf.SHF_WRITE
    if section.kind:
        _apply_kind(section)
    if section.forced_type is not None:
        section.type = section.forced_type


@cython.cfunc
def _begins_with_data(section: OutputSection) -> bool:
    others = [each for each in section.commands if not isinstance(each, Rule)]
    return isinstance(others[0], Data)


@cython.cfunc
def _summary_of(members: Members, count_empty_tables: cython.bint) -> Summary:
    if members.ids.count <= BATCH:
        return _summarize(members, 0, members.ids.count, count_empty_tables)
    task: Summarizer = Summarizer(members, count_empty_tables)
    task.run_in_batches(members.ids.count, BATCH, members.graph.thread_pool)
    for batch in range(1, task.item_count):
        _add_to(task.summaries, task.summaries[batch])
    return task.summaries[0]


@cython.final
@cython.cclass
class Summarizer(Task):
    members: Members
    count_empty_tables: cython.bint
    summaries: SummaryRef  # One for each batch.

    def __init__(self, members: Members, count_empty_tables: cython.bint) -> None:
        self.members, self.count_empty_tables = members, count_empty_tables
        size: u64 = (members.ids.count // BATCH + 1) * cython.sizeof(Summary)
        self.summaries = cython.cast(SummaryRef, members.graph.arena.allocate(size))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        summary = _summarize(self.members, first, end, self.count_empty_tables)
        self.summaries[first // BATCH] = summary
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _summarize(
    members: Members, first: Index, end: Index, count_empty_tables: cython.bint
) -> Summary:
    summary = Summary(0, 0, elf.SHT_NULL, 0, 0, 0, 0, 0, False)
    for i in range(first, end):
        number = section_at(members.graph, cython.address(members.ids), i)
        row = members.graph.sections + number
        if row.size or count_empty_tables or not row.state & kinds.SYNTHETIC:
            flags, state = row.flags, row.state
            has_bytes: cython.bint = row.size != 0
            one = Summary(
                1, number, row.type, row.entry_size, flags, flags, state, row.alignment, has_bytes
            )
            _add_to(cython.address(summary), one)
    return summary


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_to(summary: SummaryRef, more: Summary) -> cython.void:
    if not summary.count:
        summary[0] = more
    elif more.count:
        if summary.type != more.type:
            summary.type = _mixed_type(summary.type, more.type)
        if summary.entry_size != more.entry_size:
            summary.entry_size = 0
        summary.count += more.count
        summary.has_bytes |= more.has_bytes
        summary.alignment = max(summary.alignment, more.alignment)
        summary.any_state |= more.any_state
        summary.any_flags |= more.any_flags
        summary.all_flags &= more.all_flags


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _mixed_type(kind: u32, other: u32) -> u32:
    """Constructors in the old .ctors form are plain data, and do not make an array any less one."""
    odd = other if kind == elf.SHT_PROGBITS else kind
    is_array: cython.bint = odd in (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY)
    return odd if is_array and elf.SHT_PROGBITS in (kind, other) else elf.SHT_PROGBITS


@cython.cfunc
def _apply_kind(section: OutputSection) -> None:
    if section.kind == "NOLOAD":
        section.type = elf.SHT_NOBITS
    elif section.kind == "INFO":
        section.flags &= ~elf.SHF_ALLOC
        section.type = section.type if section.stored else elf.SHT_PROGBITS
    elif section.kind == "READONLY":
        section.flags &= ~elf.SHF_WRITE


@cython.cfunc
def _is_idle(move: Expression) -> bool:
    """The moves of the location counter that GNU ld does not keep an empty section for."""
    if isinstance(move, tuple) and move[0] == "ALIGN" and isinstance(move[1], tuple):
        return bool(move[1][:2] == ("?", ("!=", DOT, 0)) and move[1][3] == 1)
    return move in (0, ("+", DOT, 0))
