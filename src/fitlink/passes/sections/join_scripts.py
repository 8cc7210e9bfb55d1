"""Joining the default layout, the scripts and their insertions into one list of statements."""

from __future__ import annotations

from fitlink.diagnostics import error, show
from fitlink.model.statements import DISCARD, DOT, Assignment, OutputSection, Script
from fitlink.script.default import default_layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.statements import Insertion, Statement
    from fitlink.targets.base import Target

START = -1  # The position before the first statement.


def default_statements(options: Options, target: Target) -> list[Statement]:
    return default_layout(options, target.image_base, target.layout_extras(), target.has_rel_tables)


def join_scripts(script: Script, options: Options, target: Target) -> list[OutputSection]:
    """Complete `script.statements`. Return the output sections in the order that they match."""
    if not script.replaces_default:
        own = script.statements
        first = next((i for i, each in enumerate(own) if _takes_room(each)), len(own))
        script.statements = [*own[:first], *default_statements(options, target), *own[first:]]
    if script.overwrites:
        _overwrite(script)
    if options.section_starts:
        _set_addresses(script, options.section_starts)
    inserted = [each for each in _inserted(script) if isinstance(each, OutputSection)]
    by_priority = [*script.overwrites, *inserted, *script.outputs()]
    for insertion in script.insertions:
        _insert(script.statements, insertion)
    return list(dict.fromkeys(by_priority))


def _inserted(script: Script) -> list[Statement]:
    return [each for insertion in script.insertions for each in insertion.statements]


def _overwrite(script: Script) -> None:
    names = [each.name if isinstance(each, OutputSection) else None for each in script.statements]
    positions = {name: position for position, name in reversed(list(enumerate(names)))}
    for section in script.overwrites:
        if section.name in positions:
            script.statements[positions[section.name]] = section
        else:
            section.orphan = True


def _set_addresses(script: Script, starts: dict[bytes, int]) -> None:
    """A section that only an option names goes last, so that its address moves no other."""
    statements = [*script.overwrites, *_inserted(script), *script.statements]
    named = {each.name: each for each in reversed(statements) if isinstance(each, OutputSection)}
    for name, start in starts.items():
        if name not in named:
            named[name] = OutputSection(name, [])
            script.statements.append(named[name])
        named[name].start = start


def repeat_insertions(script: Script) -> None:
    """Where an insertion goes depends on what the next section holds, which is known only now."""
    inserted = set(_inserted(script))
    script.statements = [each for each in script.statements if each not in inserted]
    for insertion in script.insertions:
        _insert(script.statements, insertion)


def _insert(statements: list[Statement], insertion: Insertion) -> None:
    previous = START
    for position, section in enumerate(statements):
        if isinstance(section, OutputSection):
            if section.name == insertion.target:
                point = point_after(statements, position if insertion.after else previous)
                statements[point:point] = insertion.statements
                return
            if section.commands or section.name != DISCARD:  # Not a failed ONLY_IF.
                previous = position
    message = f"there is no output section {show(insertion.target)} for INSERT"
    raise error("script", message, place=insertion.place)


def point_after(statements: list[Statement], position: int) -> int:
    """Where a new section goes, as GNU ld chooses it.

    Assignments that follow a section belong to it, such as `_etext = .`, up to the first one that
    moves the location counter for the next section's sake. The script's very first move sets where
    everything starts.
    """
    moves: list[int] = []
    for index in range(position + 1, len(statements)):
        statement = statements[index]
        if isinstance(statement, OutputSection):
            loaded = not statement.input_count or statement.allocated
            moves = moves[1:] if position == START else moves
            return moves[0] if moves and loaded else index
        if _takes_room(statement):
            moves.append(index)
    return len(statements)


def _takes_room(statement: Statement) -> bool:
    return isinstance(statement, OutputSection) or (
        isinstance(statement, Assignment) and statement.name == DOT
    )
