"""Thumb-1 and Thumb-2, with the calling convention of the AAPCS.

An `it` block is lowered as one instruction with a path for each outcome of its condition, because
`addeq sp, #8; popeq {pc}` is wrong if the two are allowed to go separate ways.
"""

from collections.abc import Generator, Iterator
from functools import lru_cache
from itertools import islice

from fitlink.elf.image import Image
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, SCRATCH, SP, Operand, Operation, Path
from fitlink.stack.machines import assembly
from fitlink.stack.machines.assembly import CONDITIONS, AssemblyLine, inside, operand, split

ARGUMENTS = ("r0", "r1", "r2", "r3")
PRESERVED = frozenset({"r4", "r5", "r6", "r7", "r8", "sb", "sl", "fp"})
REGISTERS = {*ARGUMENTS, *PRESERVED, "ip", "lr", SP, "pc"}
OPERATORS: dict[str, op.Operator] = {
    "add": "+",
    "addw": "+",
    "sub": "-",
    "subw": "-",
    "and": "&",
    "orr": "|",
    "mul": "*",
    "lsl": "<<",
    "lsr": ">>",
}
SIZES = {"": 4, "b": 1, "h": 2, "sb": 1, "sh": 2, "d": 4}
NO_RESULT = {"cmn", "tst", "teq", "pld", "pldw", "pli", "mcr", "mcrr", "mcr2", "mcrr2"}
TWO_RESULTS = ("umull", "smull", "umlal", "smlal", "umaal", "smlsld", "ldrexd", "ldaexd")
# These end in "s" without setting the flags.
KEEP_FLAGS = {"mls", "mrs", "smmls"}


def describe(image: Image) -> op.Decoder:
    return op.Decoder(decode, 4, "lr", ARGUMENTS, PRESERVED, ("ip",))


def decode(code: bytes, address: int) -> Iterator[op.Instruction]:
    lines = read_lines(code, address)
    for line in lines:
        if line.mnemonic.startswith("it"):
            block = list(islice(lines, len(line.mnemonic) - 1))
            if len(block) < len(line.mnemonic) - 1:
                return
            end = block[-1].address + block[-1].size
            yield op.Instruction(line.address, end, lower_block(line, block))
        else:
            yield op.Instruction(line.address, line.address + line.size, (lower_line(line),))


def read_lines(code: bytes, address: int) -> Iterator[AssemblyLine]:
    """capstone knows Armv8's floating point in one mode, and coprocessors only in the other."""
    lines = list(assembly.disassemble(code, address, "ARM", "THUMB", "MCLASS", "V8"))
    if sum(line.size for line in lines) < len(code):
        older = list(assembly.disassemble(code, address, "ARM", "THUMB", "MCLASS"))
        lines = max(lines, older, key=len)
    return iter(lines)


def lower_block(head: AssemblyLine, block: list[AssemblyLine]) -> tuple[Path, ...]:
    if head.operands not in CONDITIONS:
        return ((op.Stop(f"`{head.mnemonic} {head.operands}`"),),)
    first = CONDITIONS.index(head.operands)
    ways: list[tuple[bool, Path]] = [(True, ()), (False, ())]
    for letter, line in zip(head.mnemonic[1:], block, strict=True):
        name, dot, suffix = line.mnemonic.partition(".")
        name = name.removesuffix(CONDITIONS[first ^ (letter == "e")])
        operations = lower_line(line._replace(mnemonic=name + dot + suffix))
        sets_flags = any(isinstance(operation, op.Compare) for operation in operations)
        before, ways = ways, []
        for holds, path in before:
            if holds != (letter == "t"):
                ways.append((holds, path))
            else:
                outcomes = (True, False) if sets_flags else (holds,)
                ways += [(outcome, path + operations) for outcome in outcomes]
    return tuple({repr(path): path for _, path in ways}.values())


def lower_line(line: AssemblyLine) -> Path:
    name = line.mnemonic.partition(".")[0]
    reads_pc = "pc" in line.operands or name == "adr"
    return lower(name, line.operands, line.address + 4 if reads_pc else 0)


@lru_cache(maxsize=1 << 14)
def lower(name: str, text: str, pc: int) -> Path:
    operands = split(text)
    if name == "nop" or (name, text) == ("mov", "r8, r8"):
        return op.PADDING[0]
    if control := lower_control(name, operands, pc):
        return control
    if name.startswith(("v", "fldm", "fstm")):
        return (op.Signal("floating-point"), *lower_floating(name, operands, pc))
    if name in ("push", "pop") or name.startswith(("ldm", "stm")):
        return tuple(lower_multiple(name, operands))
    if name[:3] in ("ldr", "str") and name[3:] in SIZES:
        return tuple(lower_transfer(name, operands, pc))
    sets_flags = name.endswith("s") and name not in KEEP_FLAGS
    path = tuple(lower_data(name[:-1] if sets_flags else name, operands, pc))
    if operands[:1] == ["pc"]:
        return (*path, op.Jump("pc", returns=operands[1:2] == ["lr"]))
    return (*path, op.FORGET_FLAGS) if sets_flags else path


def lower_control(name: str, operands: list[str], pc: int) -> Path:
    match name, operands:
        case "b", [target]:
            return (op.Jump(operand(target)),)
        case "bx", ["pc"]:
            return (op.Stop("a change to Arm state"),)
        case "blxns", [target]:
            return (op.Clobber((SCRATCH,)), op.Call(SCRATCH, "lr"))
        case "bx" | "bxns", [target]:
            return (op.Jump(target, returns=target == "lr"),)
        case "blx", [target] if target[0] == "#":
            return (op.Stop("a call to code in Arm state"),)
        case "bl" | "blx", [target]:
            return (op.Call(operand(target), "lr"),)
        case "cbz" | "cbnz", [_, target]:
            return (op.Branch(int(target[1:], 0)),)
        case _, [target] if name[0] == "b" and name[1:] in CONDITIONS:
            return (op.Branch(int(target[1:], 0), assembly.RELATIONS.get(name[1:], "")),)
        case "tbb" | "tbh", [table]:
            base, index = inside(table)[:2]
            size = 1 if name == "tbb" else 2
            return (
                op.Compute(SCRATCH, index, "*", size),
                op.Load(SCRATCH, pc if base == "pc" else base, SCRATCH, size),
                op.Compute(SCRATCH, SCRATCH, "<<", 1),
                op.Compute(SCRATCH, SCRATCH, "+", pc),
                op.Jump(SCRATCH),
            )
        case "svc" | "bkpt", _:
            return (op.Trap(ARGUMENTS),)
        case "udf" | "trap", _:
            return (op.Stop(),)
    return ()


def lower_multiple(name: str, operands: list[str], size: int = 4) -> Iterator[Operation]:
    base = operands[0] if len(operands) == 2 else "sp!"
    registers = inside(operands[-1])
    total = size * len(registers)
    descends = name.endswith(("push", "db", "dbx"))
    yield op.Copy(ADDRESS, base.rstrip("!"))
    if base.endswith("!"):
        yield op.Compute(base[:-1], base[:-1], "+", -total if descends else total)
    for number, register in enumerate(registers):
        offset = size * number - total * descends
        if "push" in name or "stm" in name:
            yield op.Store(register if register in REGISTERS else None, ADDRESS, offset, size)
        elif register in REGISTERS:
            yield op.Load(register, ADDRESS, offset, size)
    if registers[-1] == "pc":
        yield op.Jump("pc", returns=base == "sp!")


def lower_transfer(name: str, operands: list[str], pc: int) -> Iterator[Operation]:
    count = 2 if name[3:] == "d" else 1
    registers, place, after = operands[:count], operands[count], operands[count + 1 :]
    base, *index = inside(place)
    offset = yield from shifted(index or ["#0"])
    yield op.Compute(ADDRESS, pc & ~3 if base == "pc" else base, "+", offset)
    if place.endswith("!"):
        yield op.Copy(base, ADDRESS)
    elif after:
        yield op.Compute(base, base, "+", operand(after[0]))
    size = SIZES[name[3:]]
    for number, register in enumerate(registers):
        if name.startswith("str"):
            yield op.Store(register, ADDRESS, 4 * number, size)
        else:
            yield op.Load(register, ADDRESS, 4 * number, size, name[3:4] == "s", base == "pc")
    if registers == ["pc"]:
        yield op.Jump("pc", returns=base == SP and bool(after))


def lower_floating(name: str, operands: list[str], pc: int) -> Iterator[Operation]:
    if name in ("vpush", "vpop") or name[1:4] in ("ldm", "stm"):
        yield from lower_multiple(name, operands, 8 if "d" in operands[-1] else 4)
    elif name == "vstr":
        base, offset = [*inside(operands[1]), "#0"][:2]
        yield op.Store(None, base, operand(offset), 8 if operands[0][0] == "d" else 4)
    elif name == "vldr" and pc:  # The literal may be the addresses of functions.
        place = (pc & ~3) + int([*inside(operands[1]), "#0"][1][1:], 0)
        size = 8 if operands[0][0] == "d" else 4
        for offset_in_literal in range(0, size, 4):
            yield op.Load("vector", place, offset_in_literal, 4, literal=True)
    elif name.startswith(("vld", "vst")) and name != "vldr":
        yield from lower_other(name, operands)
    elif name == "vmrs" and operands[0] not in REGISTERS:
        yield op.FORGET_FLAGS
    else:
        core = tuple(word for word in operands if word in REGISTERS)
        yield op.Clobber(core, ()) if operands[0] in REGISTERS else op.Clobber((), core)


def shifted(words: list[str]) -> Generator[Operation, None, Operand]:
    """Work out an operand such as `r2, lsl #2`."""
    if len(words) == 1:
        return operand(words[0])
    shift, _, amount = words[1].partition(" ")
    if shift in OPERATORS:
        yield op.Compute(SCRATCH, words[0], OPERATORS[shift], operand(amount))
    else:
        yield op.Clobber((SCRATCH,), (words[0],))
    return SCRATCH


def lower_data(name: str, operands: list[str], pc: int) -> Iterator[Operation]:
    match name, operands:
        case "mov" | "movw", [target, source]:
            yield op.Copy(target, pc if source == "pc" else operand(source), source[0] != "#")
        case "movt", [target, high]:
            yield op.Compute(SCRATCH, target, "&", 0xFFFF)
            yield op.Compute(target, SCRATCH, "|", int(high[1:], 0) << 16)
        case "mvn", [target, source] if source[0] == "#":
            yield op.Copy(target, ~int(source[1:], 0), may_be_address=False)
        case "adr", [target, offset]:
            yield op.Copy(target, (pc & ~3) + int(offset[1:], 0))
        case "cmp", [left, right]:
            yield op.Compare(left, operand(right))
        case "rsb", [target, left, right]:
            yield op.Compute(target, operand(right), "-", left)
        case "bic", [target, left, mask] if mask[0] == "#":
            yield op.Compute(target, left, "&", ~int(mask[1:], 0))
        case "bfc", [target, low, width]:
            yield op.Compute(
                target, target, "&", ~((1 << int(width[1:], 0)) - 1 << int(low[1:], 0))
            )
        case "uxtb" | "uxth", [target, source]:
            yield op.Compute(target, source, "&", 0xFF if name == "uxtb" else 0xFFFF)
        case "ubfx", [target, source, low, width]:
            yield op.Compute(SCRATCH, source, ">>", operand(low))
            yield op.Compute(target, SCRATCH, "&", (1 << int(width[1:], 0)) - 1)
        case "mla", [target, left, right, addend]:
            yield op.Compute(SCRATCH, left, "*", right)
            yield op.Compute(target, addend, "+", SCRATCH)
        case "msr", [special, source]:
            yield op.Copy(SP, source) if special == "msp" else op.FORGET_FLAGS
        case "mrs", [target, "psp"]:
            yield op.Signal("process-stack", target)
        case "mrs", [target, "msp"]:
            yield op.Copy(target, SP)
        case _, [target, *sources] if name in OPERATORS:
            left, *rest = sources if len(sources) > 1 else operands
            other = yield from shifted(rest)
            here = pc & ~3 if isinstance(other, int) else pc
            first, second = (here if word == "pc" else word for word in (left, other))
            yield op.Compute(target, first, OPERATORS[name], second)
        case _:
            yield from lower_other(name, operands)


def lower_other(name: str, operands: list[str]) -> Iterator[Operation]:
    """Forget whatever the instruction may write."""
    registers = tuple(word for word in operands if word in REGISTERS)
    place = next((word for word in operands if word[0] == "["), "")
    if place and not name.startswith("pl"):
        base = inside(place)[0].partition(":")[0]
        moves = place.endswith("!") or place != operands[-1]
        yield op.Clobber((base,) * moves, (base, *registers))
        yield op.Store(None, base, 0, 8)
    if name in NO_RESULT or name.startswith("mrc"):
        yield op.FORGET_FLAGS
    results = 2 if name.startswith((*TWO_RESULTS, "mrrc")) else name not in NO_RESULT
    yield op.Clobber(registers[:results], registers[results:] if len(registers) > 2 else registers)
