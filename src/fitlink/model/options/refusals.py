"""Options of other linkers that builds do ask for, and what to do without each."""

NO_INDEX = "gdb-add-index adds an index to the linked file"
ORDER_BY_SCRIPT = "a script with INSERT BEFORE .text can put chosen sections first"
NO_ANALYSIS = "fitlink has no such check; leave the option out"
LITTLE_ENDIAN = "all of fitlink's targets are little-endian"

WAYS_OUT = {
    "gdb-index": NO_INDEX,
    "debug-names": NO_INDEX,
    "symbol-ordering-file": ORDER_BY_SCRIPT,
    "section-ordering-file": ORDER_BY_SCRIPT,
    "call-graph-ordering-file": ORDER_BY_SCRIPT,
    "call-graph-profile-sort": ORDER_BY_SCRIPT,
    "z keep-text-section-prefix": "hot, cold and start-up code are each kept together in .text",
    "detect-odr-violations": NO_ANALYSIS,
    "z mark-plt": "it only lets glibc rewrite the PLT; -fno-plt avoids the PLT altogether",
    "EB": LITTLE_ENDIAN,
    "be8": LITTLE_ENDIAN,
}


def way_out(option: str) -> str | None:
    return WAYS_OUT.get(option.lstrip("-"))
