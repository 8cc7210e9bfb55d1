"""Variables of file scope that live in a register, as `register void *state asm("r9")` does.

The flow takes each call to leave such a register as it was, and would lose what is put there.
"""

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions

# RISC-V's global and thread pointers, which start-up code sets.
POINTERS = ("gp", "tp")


def shared_registers(functions: Functions) -> list[str]:
    """The registers that the flow follows as one variable of the whole program."""
    listing = functions.listing
    unknown = listing.machine.preserved - listing.program.fixed_registers.keys()
    return [name for name in POINTERS if name in unknown]


def sets_global_register(functions: Functions, start: int) -> bool:
    """Whether a function returns, and changes a register that it must keep without saving it.
    Assembly, which often has no size, may have its own convention."""
    listing, summary = functions.listing, functions[start]
    is_switch = summary.resumes or summary.switches_stack()
    if is_switch or not summary.returns or start not in listing.program.sized:
        return False
    written, saved = set[str](), set[op.Operand | None](shared_registers(functions))
    for (address, _, _), block in summary.blocks.items():
        while address <= block.last:
            instruction = listing.at(address)
            for operation in instruction.paths[0]:
                if isinstance(operation, (op.Copy, op.Compute, op.Load)):
                    written.add(operation.target)
                if isinstance(operation, (op.Copy, op.Store)):
                    saved.add(operation.source)
            address = instruction.end
    return not saved.issuperset(written & listing.machine.preserved)
