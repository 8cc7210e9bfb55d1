"""The ways in which fitlink means to differ from GNU ld 2.40 on a random project.

Apart from a backward reference, each is a fault of GNU ld's: a program that overruns a variable or
changes with LTO, a version script that is ignored, or a refusal of a program that runs.
"""

import re
from typing import NamedTuple

from passes.inputs.projects import FIRST_MARK, NAMES, VARIABLES

BACKWARD = "fitlink resolves a backward reference"
WITHOUT_LTO = "GNU ld agrees with fitlink only without LTO"
TOO_SMALL = "GNU ld makes a variable smaller than one of its users declares"
UNVERSIONED = "GNU ld ignores the version script for a common symbol"
OVERLOOKED = "GNU ld overlooks an undefined symbol under --no-allow-shlib-undefined"
NO_COPY = "GNU ld refuses to copy a variable that needs no copy"
INDIRECT = "GNU ld refuses a library's undefined symbol only because it has seen a definition"
PROTECTED = "GNU ld gives a protected symbol a second address"
UNRESOLVABLE = "GNU ld loses track of a symbol, and cannot relocate it or writes a damaged library"
COPIED = (
    "GNU ld initialises a common symbol from a weak variable, but only for some orders and code"
)

# What the one linker that refuses says, and whether that is excused only for a shared library.
REFUSALS = {
    TOO_SMALL: ("defines a smaller variable", False),
    PROTECTED: ("but it is protected", False),
    NO_COPY: (r"non-copyable protected symbol `v\d' in \.\./", False),
    INDIRECT: ("DSO missing from command line", True),
    UNRESOLVABLE: ("unresolvable R_X86_64|invalid needed version|no symbol version section", False),
}


class Export(NamedTuple):
    type: str
    binding: str
    visibility: str
    size: int


def second_turn(link):
    """fitlink resolves a backward reference as GNU ld would if all libraries were named again."""
    libraries = [word for word in link.inputs if word.endswith((".a", ".so"))]
    return ["--as-needed", "--start-group", *libraries, "--end-group"]


def explain(link, theirs, ours, *, has_second_turn, lacks_lto):
    """The excuses for what differs between two results, or None if they do not cover it all."""
    if not (ours.linked or theirs.linked):
        return set()
    if not (ours.linked and theirs.linked):
        if theirs.linked and _has_overlooked_needs(link, ours.said):
            return {OVERLOOKED}
        said = theirs.said if ours.linked else ours.said
        return {
            excuse
            for excuse, (pattern, only_libraries) in REFUSALS.items()
            if re.search(pattern, said) and (not only_libraries or "-shared" in link.options)
        } or None
    # A library that a backward reference needs keeps its place on the command line.
    order = sorted if has_second_turn else list
    if order(theirs.needed) != order(ours.needed) or theirs.imports != ours.imports:
        return None
    commons = {symbol.name for symbol in link.symbols if symbol.kind == "common"}
    excuses, expected = set(), dict(theirs.exports)
    for name in commons & expected.keys() - ours.exports.keys() if link.version_script else ():
        excuses.add(UNVERSIONED)
        export = expected.pop(name)
        expected |= {each: export for each in ours.exports if each.startswith(f"{name}@@")}
    for name in ours.exports.keys() - expected.keys() if link.output == "program" else ():
        plain, size = name.partition("@")[0], ours.exports[name].size
        if plain in commons and any(
            (each.name, each.kind) == (plain, "initialised") and 8 * each.words < size
            for library in link.libraries
            for each in library.symbols
        ):
            excuses.add(TOO_SMALL)  # fitlink has made a larger copy of a library's variable.
            expected[name] = ours.exports[name]
    # With LTO, gcc knows that it is making a program, and asks for copies of libraries' variables.
    for name in ours.exports.keys() - expected.keys() if lacks_lto else ():
        if link.output == "program" and _is_only_used(link, name.partition("@")[0]):
            expected[name] = ours.exports[name]
    if expected.keys() != ours.exports.keys():
        return None
    for name, export in ours.exports.items():
        if export.size > expected[name].size and export.type == "OBJECT":
            excuses.add(TOO_SMALL)
            export = export._replace(size=expected[name].size)
        if link.has_bytecode:  # gcc decides whether a weak definition that has won stays weak.
            export = export._replace(binding=expected[name].binding)
        if export != expected[name]:
            return None
    return excuses


def without_weak_values(link, records):
    """Leave out the initial value of each common symbol that a library also defines weakly."""
    commons = {symbol.name for symbol in link.symbols if symbol.kind == "common"}
    weak = {
        NAMES.index(symbol.name)
        for library in link.libraries
        for symbol in library.symbols
        if symbol.weak and symbol.kind == "initialised" and symbol.name in commons
    }
    return [(who, name, seen >> FIRST_MARK * (name in weak)) for who, name, seen in records]


def _has_overlooked_needs(link, said):
    """GNU ld is silent about a name that the new library hides, or refers to itself."""
    needs = set(re.findall(r"undefined symbol: (\w+)\s+referenced by \./lib", said))
    return "-shared" in link.options and needs and needs <= {each.name for each in link.symbols}


def _is_only_used(link, name):
    kinds = {each.kind for holder in link.objects for each in holder.symbols if each.name == name}
    return name in VARIABLES and kinds <= {"use", "common"}
