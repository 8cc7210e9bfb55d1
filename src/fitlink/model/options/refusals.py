"""Options of other linkers that builds do ask for, and what to do without each."""

NO_INDIRECT_LIBRARIES = "name each library that the program itself uses, with -l"
NO_INDEX = "gdb-add-index adds an index to the linked file"
ORDER_BY_SCRIPT = "a script with INSERT BEFORE .text can put chosen sections first"
NO_ANALYSIS = "fitlink has no such check; leave the option out"
LITTLE_ENDIAN = "all of fitlink's targets are little-endian"

WAYS_OUT = {
    "gdb-index": NO_INDEX,
    "debug-names": NO_INDEX,
    "copy-dt-needed-entries": NO_INDIRECT_LIBRARIES,
    "add-needed": NO_INDIRECT_LIBRARIES,
    "symbol-ordering-file": ORDER_BY_SCRIPT,
    "section-ordering-file": ORDER_BY_SCRIPT,
    "call-graph-ordering-file": ORDER_BY_SCRIPT,
    "call-graph-profile-sort": ORDER_BY_SCRIPT,
    "z keep-text-section-prefix": "hot, cold and start-up code are each kept together in .text",
    "warn-backrefs": NO_ANALYSIS,
    "detect-odr-violations": NO_ANALYSIS,
    "noinhibit-exec": "--warn-unresolved-symbols and -z muldefs let those two errors pass",
    "z rodynamic": ".dynamic is writable while loading; -z relro protects it afterwards",
    "z mark-plt": "it only lets glibc rewrite the PLT; -fno-plt avoids the PLT altogether",
    "EB": LITTLE_ENDIAN,
    "be8": LITTLE_ENDIAN,
}


def way_out(option: str) -> str | None:
    return WAYS_OUT.get(option.lstrip("-"))
