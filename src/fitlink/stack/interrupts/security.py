"""Armv8-M's security extension: what non-secure code adds to the secure stack."""

from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.operations import Signal
from fitlink.stack.machines import machine_for
from fitlink.stack.program import Executable

ENTRY_PREFIX = "__acle_se_"
# `bxns` or `blxns`, or the same bytes in something else.
LEAVING = b"[%b]\x47" % b"".join([rb"\x%02x" % first for first in range(4, 256, 8)])


def secure_entries(program: Executable) -> list[int]:
    """The functions that non-secure code may call at any time."""
    names = (name for name in program.addresses if name.startswith(ENTRY_PREFIX))
    return [start for name in names for start in program.addresses[name]]


def runs_non_secure_code(program: Executable) -> bool:
    if not program.vectors:
        return False
    import re  # The default check reads this module, and has no other use for it.

    leaving = re.compile(LEAVING)
    listing = Disassembly(program, machine_for(program.image))
    for function in program.code.all:
        code = program.bytes_at(function.start, function.end - function.start)
        offsets = (match.start() for match in leaving.finditer(code))
        last = max((offset for offset in offsets if not offset % 2), default=-1)
        address = function.start
        while address <= function.start + last:
            if program.mode_at(address) != b"t":
                address = program.run_end(address)
                continue
            instruction = listing.at(address)
            if any(Signal("non-secure") in path for path in instruction.paths):
                return True
            address = instruction.end + instruction.end % 2
    return False
