"""What a walk needs only on Arm's A and R profiles: changes of mode, and computed jumps."""

from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.operations import SP, Compute, Copy, Load, Path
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
    """Where `add pc, pc, index` may go: to one of a row of branches, or part of the way through
    straight code. With no bound on the index, that ends where the frame changes."""
    program = listing.program
    if not isinstance(target, Series) or program.mode_at(address) != b"a":
        return []
    function = program.code.at(address)
    if function is None or target.base <= address:
        return []
    found = []
    for place in range(target.base, function.end, max(target.stride, 4))[: target.count]:
        if program.mode_at(place) != b"a" or not program.is_executable(place):
            break
        found.append(place)
        if target.count is None and any(map(moves_stack, listing.at(place).paths)):
            break
    return found


def moves_stack(path: Path) -> bool:
    return any(isinstance(one, Copy | Compute | Load) and one.target == SP for one in path)
