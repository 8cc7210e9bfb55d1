"""x86-64, with the System V calling convention.

A call pushes its return address, which counts as part of the callee's frame. A function may also
use the red zone, 128 bytes below the stack pointer, and what it reaches there counts too.
"""

import re
from collections.abc import Generator, Iterator
from functools import lru_cache

from fitlink.elf.image import Image
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, SCRATCH, SP, Operand, Operation, Path
from fitlink.stack.machines.assembly import disassemble

LINK = "return address"
ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
PRESERVED = frozenset({"rbx", "rbp", "r12", "r13", "r14", "r15"})
FAMILIES = [
    *([f"r{x}x", f"e{x}x", f"{x}x", f"{x}l", f"{x}h"] for x in "abcd"),
    *([f"r{x}", f"e{x}", x, f"{x}l"] for x in ("si", "di", "bp", "sp")),
    *([f"r{x}", f"r{x}d", f"r{x}w", f"r{x}b"] for x in range(8, 16)),
]
# Each name's whole register, and its own size.
REGISTERS = {
    name: (SP if family[0] == "rsp" else family[0], size)
    for family in FAMILIES
    for name, size in zip(family, (8, 4, 2, 1, 1), strict=False)
}
HIGH_BYTES = {"ah", "bh", "ch", "dh"}
SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32}
LARGEST_STORE = 64
OPERATORS: dict[str, op.Operator] = {
    "add": "+",
    "sub": "-",
    "and": "&",
    "or": "|",
    "imul": "*",
    "shl": "<<",
    "shr": ">>",
}
RELATIONS: dict[str, op.Relation] = {
    "je": "==",
    "jne": "!=",
    "jae": ">=",
    "jb": "<",
    "ja": ">",
    "jbe": "<=",
    "jle": "signed <=",
    "jg": "signed >",
}
KEEP_FLAGS = ("mov", "lea", "push", "pop", "cdqe", "cmov", "set")
NO_RESULT = {"cmp", "test", "bt"}
ALL_RESULTS = {"xchg", "xadd", "mulx"}
# Instructions that write registers which they do not name.
IMPLICIT = re.compile(
    r"i?div|mul|cbw|cwde?|cdq|cqo|cpuid|rd(tscp?|pmc|msr|pkru)|xgetbv|cmpxchg.*|xlatb|lahf|xbegin"
    r"|v?pcmp.stri"
)
PREFIXES = bytes([0x26, 0x2E, 0x36, 0x3E, *range(0x40, 0x50), *range(0x64, 0x68), 0xF0, 0xF2, 0xF3])
MOVES_CONTROL_OR_STACK = re.compile(r"j.*|loop.*|call|ret|leave|xbegin|(push|pop)(fq?)?")
STRING = re.compile(r"(movs|stos|lods|scas|cmps|ins|outs)[bwdq]")


def describe(image: Image) -> op.Decoder:
    temporaries = ("rax", "r10", "r11")
    return op.Decoder(decode, 8, LINK, ARGUMENTS, PRESERVED, temporaries, 8, red_zone=128)


def decode(code: bytes, address: int) -> Iterator[op.Instruction]:
    for line in disassemble(code, address, "X86", "64"):
        end = line.address + line.size
        name = line.mnemonic.rpartition(" ")[2]  # Without `lock`, `rep`, `bnd` or `notrack`.
        path = lower(name, line.operands, end if "rip" in line.operands else 0)
        start = line.address - address
        if is_narrowed(name, code[start : start + line.size]):
            path = (op.Stop(f"`{name}` with a 16-bit operand"),)
        yield op.Instruction(line.address, end, (path,))


def is_narrowed(name: str, code: bytes) -> bool:
    """Processors disagree on what the prefix 0x66 does to a jump. Calls for TLS pad with it."""
    prefixes = code[: len(code) - len(code.lstrip(PREFIXES))]
    if 0x66 not in prefixes or (name == "call" and prefixes[-1] >> 3 == 0x48 >> 3):
        return False
    return bool(MOVES_CONTROL_OR_STACK.fullmatch(name))


@lru_cache(maxsize=1 << 14)
def lower(name: str, text: str, rip: int) -> Path:
    operands = text.split(", ") if text else []
    if name == "nop":
        return op.PADDING[0]
    if control := tuple(lower_control(name, operands, rip)):
        return control
    path = tuple(lower_data(name, operands, rip))
    keeps_flags = name == "cmp" or (name.startswith(KEEP_FLAGS) and name not in ("popcnt", "popfq"))
    return path if keeps_flags else (*path, op.FORGET_FLAGS)


def size_of(text: str) -> int:
    if text in REGISTERS:
        return REGISTERS[text][1]
    return SIZES.get(text.partition(" ")[0], LARGEST_STORE)


def locate(text: str, rip: int) -> Iterator[Operation]:
    """Put the address of a memory operand in ADDRESS."""
    terms = text[text.index("[") + 1 : text.index("]")].replace("- ", "+ -").split(" + ")
    displacement = int(terms.pop(), 0) if terms[-1].lstrip("-")[0].isdigit() else 0
    if terms == ["rip"]:
        terms, displacement = [], displacement + rip
    total: Operand = 0
    for term in terms:
        name, _, scale = term.partition("*")
        yield op.Compute(SCRATCH, REGISTERS.get(name, (name,))[0], "*", int(scale or 1))
        yield op.Compute(ADDRESS, SCRATCH, "+", total)
        total = ADDRESS
    if "fs:" in text or "gs:" in text:
        yield op.Clobber((ADDRESS,))
    else:  # Last, so that a table's own address is seen before an index's bias moves it.
        yield op.Compute(ADDRESS, total, "+", displacement)


def read(text: str, rip: int, signed: bool = False) -> Generator[Operation, None, Operand]:
    if "[" in text:
        yield from locate(text, rip)
        yield op.Load(SCRATCH, ADDRESS, 0, size_of(text), signed)
    elif text.lstrip("-")[0].isdigit():
        return int(text, 0)
    elif text not in REGISTERS or text in HIGH_BYTES:
        yield op.Clobber((SCRATCH,))
    elif size_of(text) == 8:
        return REGISTERS[text][0]
    else:
        yield op.Copy(SCRATCH, REGISTERS[text][0])
        yield op.Compute(SCRATCH, SCRATCH, "extend" if signed else "truncate", 8 * size_of(text))
    return SCRATCH


def write(text: str, rip: int) -> Iterator[Operation]:
    """Put the register "result" where an operand says."""
    if "[" in text:
        yield from locate(text, rip)
        yield op.Store("result", ADDRESS, 0, size_of(text))
    elif text in REGISTERS:
        register, size = REGISTERS[text]
        if size == 4:
            yield op.Compute(register, "result", "truncate", 32)
        else:
            yield op.Copy(register, "result") if size == 8 else op.Clobber((register,))


def lower_control(name: str, operands: list[str], rip: int) -> Iterator[Operation]:
    if name == "call":
        yield op.Call((yield from read(operands[0], rip)), LINK)
    elif name == "jmp":
        yield op.Jump((yield from read(operands[0], rip)))
    elif name == "ret" and operands:
        yield op.Stop("a `ret` that pops its caller's arguments")
    elif name == "ret":
        yield op.Load(SCRATCH, SP, 0, 8)
        yield op.Compute(SP, SP, "+", 8)
        yield op.Jump(SCRATCH, returns=True)
    elif name.startswith(("j", "loop", "xbegin")):
        if name[0] != "j":
            yield op.Clobber(("rax", "rcx"))
        yield op.Branch(int(operands[0], 0), RELATIONS.get(name, ""))
    elif name in ("syscall", "int", "int3", "hlt"):
        yield op.Trap(("rax", "rcx", "r11"))
    elif name.startswith(("ud", "iret", "sysret")):
        yield op.Stop()
    elif name in ("enter", "lcall", "ljmp") or name.startswith("retf"):
        yield op.Stop(f"`{name}`")


def lower_data(name: str, operands: list[str], rip: int) -> Iterator[Operation]:
    match name, operands:
        case "push" | "pushfq", _:
            source = (yield from read(operands[0], rip)) if operands else None
            yield op.Store(source, SP, -8, 8)
            yield op.Compute(SP, SP, "-", 8)
        case "pop" | "popfq" | "leave", _:
            if name == "leave":
                yield op.Copy(SP, "rbp")
            yield op.Load("result", SP, 0, 8)
            yield op.Compute(SP, SP, "+", 8)
            yield from write("rbp" if name == "leave" else "".join(operands), rip)
        case "mov" | "movabs" | "movzx" | "movsx" | "movsxd", [target, text]:
            yield op.Copy("result", (yield from read(text, rip, name.startswith("movs"))))
            yield from write(target, rip)
        case "lea", [target, text]:
            yield from locate(text, rip)
            yield op.Copy("result", ADDRESS)
            yield from write(target, rip)
        case "inc" | "dec" | "neg", [target]:
            value = yield from read(target, rip)
            if name == "neg":
                yield op.Compute("result", 0, "-", value)
            else:
                yield op.Compute("result", value, "+" if name == "inc" else "-", 1)
            yield from write(target, rip)
        case "cdqe", _:
            yield op.Compute("rax", "rax", "extend", 32)
        case "cmp", [left, right] if size_of(left) >= 4 and "[" not in right:
            first = REGISTERS[left][0] if left in REGISTERS else (yield from read(left, rip))
            yield op.Compare(first, REGISTERS[right][0] if right in REGISTERS else int(right, 0))
        case "xor", [target, text] if target == text:
            yield op.Copy("result", 0)
            yield from write(target, rip)
        case _, [target, *_, text] if name in OPERATORS or name.startswith("cmov"):
            yield op.Copy("result", (yield from read(operands[-2], rip)))
            right_side = yield from read(text, rip)
            yield op.Compute("result", "result", OPERATORS.get(name, "either"), right_side)
            yield from write(target, rip)
        case _:
            yield from lower_other(name, operands, rip)


def lower_other(name: str, operands: list[str], rip: int) -> Iterator[Operation]:
    """Forget whatever the instruction may write."""
    if name in NO_RESULT:
        yield op.FORGET_FLAGS
        return
    if STRING.fullmatch(name) and not any(word.startswith("xmm") for word in operands):
        yield op.Clobber(("rdi", "rsi", "rcx", "rax"), ("rdi", "rax"))
        yield op.Store(None, "rdi", 0, 8)
        return
    yield op.Clobber(
        ("result",), tuple(REGISTERS[word][0] for word in operands if word in REGISTERS)
    )
    results = operands if name in ALL_RESULTS else operands[:1]
    for target in results:
        yield from write(target, rip)
    if IMPLICIT.fullmatch(name) or name == "imul":
        yield op.Clobber(("rax", "rdx", "rcx", "rbx") if name == "cpuid" else ("rax", "rdx"))
        if name.endswith(("stri", "tscp")):
            yield op.Clobber(("rcx",))
