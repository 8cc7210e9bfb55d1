"""The instructions of an image, decoded a run at a time as control reaches them."""

from cython.cimports.fitlink.stack.frames.operations import Branch, Call, Instruction, Jump, Stop
from cython.cimports.fitlink.stack.frames.rows import low_word
from cython.cimports.fitlink.stack.frames.steps import InstructionRef, Steps

from fitlink.stack.frames.operations import Decoder, Number, Operation
from fitlink.stack.program import Executable

# Code with no symbols is decoded in pieces, so that the cost follows what is reached.
LONGEST_RUN = 1 << 16
LONGEST_INSTRUCTION = 15


class Disassembly:
    def __init__(self, program: Executable, machine: Decoder) -> None:
        self.program = program
        self.machine = machine
        self.instructions: dict[int, Instruction] = {}
        self.steps = Steps(machine)

    def at(self, address: Number) -> Instruction:
        if (known := self.instructions.get(address)) is not None:
            return known
        self.decode_run(address)
        return self.instructions[address]

    def lowered(self, row: InstructionRef) -> InstructionRef:
        if not row.paths:
            self.steps.lower(row, self.at(row.address))
        return row

    def splits_instruction(self, address: int) -> bool:
        if self.program.mode_at(address) == b"a":
            return address % 4 != 0
        if address in self.instructions:
            return False
        earlier = (self.instructions.get(address - back) for back in range(1, LONGEST_INSTRUCTION))
        return any(instruction and instruction.end > address for instruction in earlier)

    def without_stub(self, instruction: Instruction) -> Instruction:
        """Armv4T's Thumb calls through a register by way of a `bl` to a lone `bx`."""
        path = instruction.paths[0] if len(instruction.paths) == 1 else ()
        if len(path) != 1 or not isinstance(call := path[0], Call) or isinstance(call.target, str):
            return instruction
        is_thumb = self.program.mode_at(call.target) == b"t"
        code = self.program.bytes_at(call.target, 2) if is_thumb else b""
        for stub in self.machine.decode(code, call.target):
            for jump in stub.paths[0][:1]:
                if isinstance(jump, Jump) and isinstance(jump.target, str) and not jump.returns:
                    paths = ((Call(jump.target, call.link),),)
                    return Instruction(instruction.address, instruction.end, paths)
        return instruction

    def decode_run(self, start: int) -> None:
        program = self.program
        mode = program.mode_at(start)
        decode = self.machine.decode if mode == b"t" else self.machine.decode_arm
        has_stubs = program.has_modes and mode == b"t"
        instruction: Instruction
        path: tuple[Operation, ...]
        if not program.is_executable(start):
            problem = "no code in this file"
        elif program.overlays.at(start):
            problem = "code in an overlay"
        elif mode == b"d" or not decode:
            problem = "data" if mode == b"d" else "code in Arm state"
        else:
            problem = f"the unknown instruction {program.bytes_at(start, 4).hex(' ')}"
            size = min(program.run_end(start) - start, LONGEST_RUN)
            for instruction in decode(program.bytes_at(start, size), start):
                if instruction.address in self.instructions:
                    break
                if has_stubs:
                    instruction = self.without_stub(instruction)
                self.instructions[instruction.address] = instruction
                for path in instruction.paths:
                    last = path[-1] if path else None
                    if isinstance(last, Branch | Jump) and isinstance(last.target, int):
                        self.steps.row_at(low_word(last.target)).is_label = True
        self.instructions.setdefault(start, Instruction(start, start + 1, ((Stop(problem),),)))
