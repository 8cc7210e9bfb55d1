"""Joining the default layout, the scripts and their insertions into one list of statements."""

from __future__ import annotations

from fitlink.diagnostics import error, show
from fitlink.model.statements import DOT, Assignment, OutputSection, Script
from fitlink.script.default import default_layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.statements import Statement
    from fitlink.targets.base import Target


def default_statements(options: Options, target: Target) -> list[Statement]:
    return default_layout(options, target.image_base, target.layout_extras())


def compose(script: Script, options: Options, target: Target) -> list[OutputSection]:
    """Complete `script.statements`. Return the output sections in the order that they match."""
    if not script.replaces_default:
        own = script.statements
        first = next((i for i, each in enumerate(own) if _takes_room(each)), len(own))
        script.statements = [*own[:first], *default_statements(options, target), *own[first:]]
    for section in script.overwrites:
        names = [
            each.name if isinstance(each, OutputSection) else None for each in script.statements
        ]
        if section.name in names:
            script.statements[names.index(section.name)] = section
        else:
            section.orphan = True
    for section in script.outputs() if options.section_starts else ():
        section.start = options.section_starts.get(section.name, section.start)
    by_priority = [
        *script.overwrites,
        *(
            each
            for insertion in script.insertions
            for each in insertion.statements
            if isinstance(each, OutputSection)
        ),
        *script.outputs(),
    ]
    for insertion in script.insertions:
        named = [each for each in script.outputs() if each.name == insertion.target]
        if not named:
            raise error(
                "script",
                f"there is no output section {show(insertion.target)} for INSERT",
                place=insertion.place,
            )
        position = insertion_point(script.statements, named[0], after=insertion.after)
        script.statements[position:position] = insertion.statements
    return list(dict.fromkeys(by_priority))


def insertion_point(
    statements: list[Statement], neighbour: OutputSection, *, after: bool = True
) -> int:
    """Where a new section goes, as GNU ld chooses it.

    Assignments that follow a section belong to it, such as `_etext = .`, up to the first one that
    moves the location counter for the next section's sake.
    """
    position = statements.index(neighbour)
    if not after:
        while position and not isinstance(statements[position - 1], OutputSection):
            position -= 1
        if not position:
            return statements.index(neighbour)
        position -= 1
    return point_after(statements, position)


def point_after(statements: list[Statement], position: int) -> int:
    move = None
    for index in range(position + 1, len(statements)):
        statement = statements[index]
        if isinstance(statement, OutputSection):
            loaded = not statement.input_count or statement.allocated
            return move if move is not None and loaded else index
        if move is None and _takes_room(statement):
            move = index
    return len(statements)


def _takes_room(statement: Statement) -> bool:
    return isinstance(statement, OutputSection) or (
        isinstance(statement, Assignment) and statement.name == DOT
    )
