"""AArch64, with the calling convention of the AAPCS64."""

import re
from collections.abc import Generator, Iterator
from functools import lru_cache

from fitlink.elf.image import Image
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, SCRATCH, SP, Operand, Operation, Path
from fitlink.stack.machines.assembly import RELATIONS, disassemble, inside, split

LINK = "x30"
ARGUMENTS = tuple(f"x{number}" for number in range(9))  # x8 points to a large result.
PRESERVED = frozenset(f"x{number}" for number in range(19, 30))
TEMPORARIES = tuple(f"x{number}" for number in range(9, 19))
REGISTERS = {f"{width}{number}": f"x{number}" for width in "wx" for number in range(31)}
REGISTERS |= {"sp": SP, "wsp": SP, "fp": "x29", "lr": LINK}
OPERATORS: dict[str, op.Operator] = {
    "add": "+",
    "sub": "-",
    "and": "&",
    "orr": "|",
    "mul": "*",
    "umull": "*",
    "smull": "*",
    "lsl": "<<",
    "lsr": ">>",
}
WIDTHS = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16, "f": 8, "l": 8}
TRANSFER = re.compile(r"(ld|st)(?:u?r|n?p)(s?)([bhw]?)")
SETS_FLAGS = re.compile(r".*(s|cmp|cmpe|cmn)|tst|msr|setf.*|rmif|cfinv|while.*|ptest|..flag")
NO_RESULT = {"cmp", "cmn", "tst", "ccmp", "ccmn", "msr", "prfm", "prfum"}
LARGEST_VECTOR_STORE = 64


def describe(image: Image) -> op.Decoder:
    numbered = [f"x{number}" for number in range(31)]
    return op.Decoder(decode, 8, LINK, ARGUMENTS, PRESERVED, TEMPORARIES, numbered=numbered)


def decode(code: bytes, address: int) -> Iterator[op.Instruction]:
    for line in disassemble(code, address, "ARM64"):
        yield op.Instruction(line.address, line.address + 4, (lower(line.mnemonic, line.operands),))


def operand(text: str) -> Operand:
    if text[0] == "#":
        return int(text[1:], 0)
    return 0 if text in ("xzr", "wzr") else REGISTERS[text]


def is_integer(text: str) -> bool:
    return text in REGISTERS or text in ("xzr", "wzr")


@lru_cache(maxsize=1 << 14)
def lower(name: str, text: str) -> Path:
    operands = split(text)
    if name == "nop":
        return op.PADDING[0]
    if control := lower_control(name, operands):
        return control
    if (match := TRANSFER.fullmatch(name)) and text[0] in WIDTHS and "vl" not in text:
        return tuple(lower_transfer(match, operands))
    if not operands or operands[0] not in REGISTERS or "[" in text:
        path = tuple(lower_other(name, operands))
    elif name == "cmp" and len(operands) == 2:
        return (op.Compare(operand(operands[0]), operand(operands[1])),)
    else:
        plain = name[:-1] if name in ("adds", "subs", "ands") else name
        path = tuple(lower_data(plain, REGISTERS[operands[0]], operands))
        if text[0] == "w" and name not in NO_RESULT:
            path += (op.Compute(REGISTERS[operands[0]], REGISTERS[operands[0]], "truncate", 32),)
    if name == "subs" and len(operands) == 3:  # Unoptimized code compares with this.
        return (op.Compare(operand(operands[1]), operand(operands[2])), *path)
    return (*path, op.FORGET_FLAGS) if SETS_FLAGS.fullmatch(name) else path


def lower_control(name: str, operands: list[str]) -> Path:
    match name:
        case "b" | "br" | "braa" | "brab" | "braaz" | "brabz":
            return (op.Jump(operand(operands[0])),)
        case "bl" | "blr" | "blraa" | "blrab" | "blraaz" | "blrabz":
            return (op.Call(operand(operands[0]), LINK),)
        case "ret" | "retaa" | "retab":
            return (op.Jump(operand(operands[0]) if operands else LINK, returns=True),)
        case "cbz" | "cbnz" | "tbz" | "tbnz":
            return (op.Branch(int(operands[-1][1:], 0)),)
        case "svc" | "hvc" | "smc" | "hlt":
            return (op.Trap(ARGUMENTS),)
        case "brk" | "udf" | "eret" | "eretaa" | "eretab" | "drps":
            return (op.Stop(),)
        case "ld64b":  # It writes eight registers and names one.
            return (op.Stop("`ld64b`"),)
        case "msr" if operands[0].startswith("vbar_") and operands[1] in REGISTERS:
            return (op.Signal("trap-vector", REGISTERS[operands[1]]),)
        case "msr" if operands[0].startswith("elr_") and operands[1] in REGISTERS:
            return (op.Signal("trap-return", REGISTERS[operands[1]]),)
    if name.startswith(("b.", "bc.")):
        return (op.Branch(int(operands[0][1:], 0), RELATIONS.get(name[-2:], "")),)
    return ()


def shifted(words: list[str]) -> Generator[Operation, None, Operand]:
    """Work out an operand such as `#1, lsl #12` or `w2, sxtb #2`."""
    value = operand(words[0])
    if len(words) == 1:
        return value
    kind, _, amount = words[1].partition(" #")
    if kind[1:3] == "xt":
        widen: op.Operator = "extend" if kind[0] == "s" else "truncate"
        yield op.Compute(SCRATCH, value, widen, 8 * WIDTHS[kind[3]])
        value, kind = SCRATCH, "lsl"
    if kind == "lsl" and isinstance(value, int):
        return value << int(amount, 0)
    if kind in OPERATORS:
        yield op.Compute(SCRATCH, value, OPERATORS[kind], int(amount or "0", 0))
    else:
        yield op.Clobber((SCRATCH,))
    return SCRATCH


def lower_transfer(name: re.Match[str], operands: list[str]) -> Iterator[Operation]:
    direction, signed, width = name.groups()
    count = 2 if "p" in name[0] else 1
    registers, place, after = operands[:count], operands[count], operands[count + 1 :]
    size = WIDTHS[width or registers[0][0]]
    base, *index = inside(place)
    offset = yield from shifted(index or ["#0"])
    yield op.Compute(ADDRESS, operand(base), "+", offset)
    if place.endswith("!"):
        yield op.Copy(REGISTERS[base], ADDRESS)
    elif after:
        yield op.Compute(REGISTERS[base], REGISTERS[base], "+", operand(after[0]))
    for number, register in enumerate(registers):
        if direction == "st":
            source = operand(register) if is_integer(register) else None
            yield op.Store(source, ADDRESS, size * number, size)
        elif register in REGISTERS:
            literal = place[0] == "#"
            yield op.Load(REGISTERS[register], ADDRESS, size * number, size, bool(signed), literal)


def lower_data(name: str, target: str, operands: list[str]) -> Iterator[Operation]:
    match name, operands[1:]:
        case "mov" | "adr" | "adrp" | "movz", sources:
            yield op.Copy(target, (yield from shifted(sources)))
        case "movk", [value, *shift]:
            position = int(shift[0].partition("#")[2], 0) if shift else 0
            yield op.Compute(SCRATCH, target, "&", ~(0xFFFF << position))
            yield op.Compute(target, SCRATCH, "|", int(value[1:], 0) << position)
        case "sxtw" | "sxth" | "sxtb", [source]:
            yield op.Compute(target, operand(source), "extend", 8 * WIDTHS[name[3]])
        case "ubfx", [source, low, width]:
            yield op.Compute(SCRATCH, operand(source), ">>", operand(low))
            yield op.Compute(target, SCRATCH, "&", (1 << int(width[1:], 0)) - 1)
        case "ubfiz" | "sbfiz", [source, low, width]:
            widen: op.Operator = "extend" if name[0] == "s" else "truncate"
            yield op.Compute(SCRATCH, operand(source), widen, operand(width))
            yield op.Compute(target, SCRATCH, "<<", operand(low))
        case "lsr", [source, amount] if source[0] == "w":
            yield op.Compute(SCRATCH, operand(source), "truncate", 32)
            yield op.Compute(target, SCRATCH, ">>", operand(amount))
        case "neg", sources:
            yield op.Compute(target, 0, "-", (yield from shifted(sources)))
        case "csel", [left, right, _]:
            yield op.Compute(target, operand(left), "either", operand(right))
        case "madd" | "umaddl" | "smaddl", [left, right, addend]:
            yield op.Compute(SCRATCH, operand(left), "*", operand(right))
            yield op.Compute(target, operand(addend), "+", SCRATCH)
        case _, [left, *rest] if name in OPERATORS:
            yield op.Compute(target, operand(left), OPERATORS[name], (yield from shifted(rest)))
        case _:
            yield from lower_other(name, operands)


def lower_other(name: str, operands: list[str]) -> Iterator[Operation]:
    """Forget whatever the instruction may write."""
    # Copying and filling move on each of their operands, and may write any amount.
    if name.startswith(("cpy", "set")) and operands[0][0] == "[":
        named = (word.strip("[]!") for word in operands)
        moved = tuple(REGISTERS[word] for word in named if word in REGISTERS)
        yield op.Clobber((SCRATCH, *moved), moved)
        yield op.Store(None, SCRATCH, 0, 8)
        yield op.FORGET_FLAGS
        return
    registers = tuple(REGISTERS[word] for word in operands if word in REGISTERS)
    place = next((word for word in operands if word[0] == "["), "")
    base = REGISTERS.get(inside(place)[0])
    if base is None or name in NO_RESULT:
        writes = bool(operands) and operands[0] in REGISTERS and name not in NO_RESULT
        yield op.Clobber(registers[:writes], () if name in NO_RESULT else registers)
        return
    # An atomic or a vector transfer, any of whose registers may be a result.
    yield op.Store(None, base, 0, LARGEST_VECTOR_STORE)
    moves = place.endswith("!") or place != operands[-1]
    yield op.Clobber(registers + (base,) * moves, (*registers, base))
