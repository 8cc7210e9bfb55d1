"""What a walk needs only on Arm's A and R profiles: changes of mode, and computed jumps."""

from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.operations import SP, Compute, Copy, Jump, Load, Operation
from fitlink.stack.frames.values import Series, Status, Value

# Of the status register. User mode and system mode have one stack.
IRQ_MASK, MODE_BITS, ALWAYS_SET = 0x80, 0x1F, 0x10
USER, SYSTEM = 0x10, 0x1F


def status_of(value: Value, modes: frozenset[int]) -> Status:
    """A status that was not made here is taken to be one that was saved in the same mode."""
    if isinstance(value, int):
        return Status(modes, 0, value)
    return value if isinstance(value, Status) else Status(modes)


def enables_irq(status: Status) -> bool:
    return not (status.keeps | status.ones) & IRQ_MASK


def modes_of(status: Status) -> frozenset[int] | None:
    """None if only some bits of the mode were changed."""
    if status.keeps & MODE_BITS & ~ALWAYS_SET:
        return status.modes if status.keeps & MODE_BITS == MODE_BITS else None
    mode = status.ones & MODE_BITS | ALWAYS_SET
    return frozenset([SYSTEM if mode == USER else mode])


def landings(listing: Disassembly, target: Value, address: int) -> list[int]:
    """Where a jump to `label + index * size` may go: to one of a row of branches, or part of the
    way through straight code. With no bound on the index, that ends at a return or a pop."""
    program = listing.program
    function = program.code.at(address) if program.has_modes else None
    if function is None or not isinstance(target, Series) or target.base <= address:
        return []
    found, mode = [], program.mode_at(address)
    place = base = target.base & ~1
    end = function.end if target.count is None else base + target.stride * target.count
    while place < min(end, function.end) and program.mode_at(place) == mode:
        instruction = listing.at(place)
        if not (place - base) % target.stride:
            found.append(place)
        operations = [one for path in instruction.paths for one in path]
        if not program.is_executable(place) or (not target.count and any(map(ends, operations))):
            break
        # A32 may land between neighbours that were decoded as one.
        place = place + 4 if mode == b"a" else instruction.end
    return found


def ends(operation: Operation) -> bool:
    if isinstance(operation, Jump):
        return not isinstance(operation.target, int)
    return isinstance(operation, Copy | Compute | Load) and operation.target == SP
