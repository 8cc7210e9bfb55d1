"""The instructions that change the mode on the A and R profiles, which A32 and Thumb share."""

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, FORGET_FLAGS, SAVED_STATUS, SCRATCH, SP, Path
from fitlink.stack.machines.thumb_forms import NAMES, clobber

CONTROL_FIELD = 1  # Of a status register. It has the mode and the masks of interrupts.
MASKED = 0xC0
ENABLE = 2
# The mode whose sp each encoding of a banked register names.
BANKED_STACKS = {5: 0x10, 13: 0x11, 17: 0x12, 19: 0x13, 21: 0x17, 23: 0x1B, 29: 0x16, 31: 0x1A}
EXCEPTION_RETURN: Path = (op.Signal("exception-return"), op.Jump("pc", returns=True))
HYPERVISOR_RETURN: Path = (op.Copy("pc", "lr"), *EXCEPTION_RETURN)


def enter(mode: int) -> Path:
    return op.Copy(SCRATCH, mode | MASKED, may_be_address=False), op.Signal("mode", SCRATCH)


def in_mode(mode: int, *path: op.Operation) -> Path:
    return op.Signal("status", ADDRESS), *enter(mode), *path, op.Signal("mode", ADDRESS)


def change_state(action: int, masks: int, mode: int, has_mode: bool) -> Path:
    """`cps`. The `masks` are those of IRQ and FIQ."""
    enabling = (op.Signal("interrupts"),) if action == ENABLE and masks else ()
    return op.Clobber(()), *enabling, *(enter(mode) if has_mode else ())


def read_status(target: int, *, is_saved: bool) -> Path | None:
    return clobber((target,)) if is_saved or target == 15 else (op.Signal("status", NAMES[target]),)


def write_status(source: op.Operand, fields: int, *, is_saved: bool) -> Path:
    if not fields & CONTROL_FIELD:
        return (FORGET_FLAGS,)
    if is_saved:
        return (op.Copy(SAVED_STATUS, source, may_be_address=False),)
    return op.Copy(SCRATCH, source), op.Signal("mode", SCRATCH), FORGET_FLAGS


def write_banked(register: int, source: int, *, is_saved: bool) -> Path:
    """The status is that of the hypervisor, or of a mode that is not in use."""
    if is_saved or register not in BANKED_STACKS:
        return op.Clobber((SAVED_STATUS,)), FORGET_FLAGS
    return in_mode(BANKED_STACKS[register], op.Copy(SP, NAMES[source]))


def save_return(mode: int, *, descends: bool, moves: bool) -> Path | None:
    """`srs`, which stores two words on the stack of any mode."""
    if not descends:
        return None
    pushed = op.Compute(SP, SP, "-", 8)
    return in_mode(mode, pushed) if moves else in_mode(mode, pushed, op.Compute(SP, SP, "+", 8))


def load_return(base: int, step: int) -> Path | None:
    """`rfe`."""
    if base == 15:
        return None
    moved = (op.Compute(NAMES[base], NAMES[base], "+", step),) if step else ()
    return *moved, op.Clobber(("pc", SAVED_STATUS)), *EXCEPTION_RETURN
