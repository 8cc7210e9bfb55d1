"""What Thumb's narrow, wide and vector instructions share: registers and ways to address memory."""

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, SCRATCH, SP, Operand, Operation, Path, Relation

NAMES = (*(f"r{number}" for number in range(9)), "sb", "sl", "fp", "ip", SP, "lr", "pc")
ARGUMENTS = NAMES[:4]
# By condition code.
RELATIONS: dict[int, Relation] = {0: "==", 1: "!=", 2: ">=", 3: "<", 8: ">", 9: "<="}

# The architectures whose encodings differ. The first is for a file that does not name its own.
UNSTATED, V7_M, V8_M, V8_1_M, APPLICATION = range(5)


def clobber(targets: tuple[int, ...], sources: tuple[int, ...] = ()) -> Path | None:
    """An instruction whose result is not followed. None of these may write the program counter."""
    if 15 in targets:
        return None
    return (op.Clobber(tuple(NAMES[n] for n in targets), tuple(NAMES[n] for n in sources)),)


def indexed(base: str, offset: int, *, before: bool) -> Path:
    """Move the base, and leave in `ADDRESS` the place that is read or written."""
    if before:
        return op.Compute(ADDRESS, base, "+", offset), op.Copy(base, ADDRESS)
    return op.Copy(ADDRESS, base), op.Compute(base, base, "+", offset)


def literal(register: str, address: int, size: int = 4, *, signed: bool = False) -> op.Load:
    return op.Load(register, address, 0, size, signed, literal=True)


def multiple(
    base: str, mask: int, *, loads: bool, descends: bool, moves: bool, skips: bool = False
) -> Path | None:
    """`ldm` and `stm`, and so `push` and `pop`. A32 can also begin a word higher: it `skips`."""
    registers = [name for number, name in enumerate(NAMES) if mask >> number & 1]
    if not registers or base == "pc" or (moves and loads and base in registers):
        return None
    total = 4 * len(registers)
    path: list[Operation] = [op.Copy(ADDRESS, base)]
    if moves:
        path.append(op.Compute(base, base, "+", -total if descends else total))
    for number, register in enumerate(registers):
        path.append(
            access(register, ADDRESS, 4 * (number + skips) - total * descends, 4, loads=loads)
        )
    if loads and registers[-1] == "pc":
        path.append(op.Jump("pc", returns=moves and base == SP))
    return tuple(path)


def conditional_store(
    base: str, sources: tuple[str, ...], status: int, offset: int = 0
) -> Path | None:
    """It may fail, so the place is left holding either value."""
    if status == 15:
        return None
    stores = [op.Store(source, SCRATCH, 0, 4) for source in sources]
    place = op.Compute(SCRATCH, base, "+", offset), op.Clobber((SCRATCH,), (SCRATCH,))
    return *place, *stores, op.Clobber((NAMES[status],))


def access(
    register: str, base: Operand, offset: Operand, size: int, *, loads: bool, signed: bool = False
) -> Operation:
    if loads:
        return op.Load(register, base, offset, size, signed)
    return op.Store(register, base, offset, size)
