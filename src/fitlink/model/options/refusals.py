"""Options of other linkers that builds do ask for, and what to do without each."""

ORDER_BY_SCRIPT = "a script with INSERT BEFORE .text can put chosen sections first"
NO_ANALYSIS = "fitlink has no such check; leave the option out"
LITTLE_ENDIAN = "all of fitlink's targets are little-endian"

WAYS_OUT = {
    "section-ordering-file": ORDER_BY_SCRIPT,
    "detect-odr-violations": NO_ANALYSIS,
    "z mark-plt": "it only lets glibc rewrite the PLT; -fno-plt avoids the PLT altogether",
    "EB": LITTLE_ENDIAN,
    "be8": LITTLE_ENDIAN,
}


def way_out(option: str) -> str | None:
    return WAYS_OUT.get(option.lstrip("-"))
