"""Comparing the decoders with `llvm-mc`: length, control flow, and the registers written.

LLVM's side is read from the text that it prints, by rules on mnemonics that share nothing with the
decoders. An encoding that a decoder does not know is safe, and is only counted.
"""

import random
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from fitlink.stack.frames import operations as op
from fitlink.stack.machines import a32, aarch64, riscv, thumb, thumb_forms, x86

ADDRESS = 0x1000_0000
OPERAND = re.compile(r"\[[^\]]*\]!?|\{[^}]*\}(?:\[\d+\])?|[^,\s][^,]*")
MARKER, MARKER_TEXT = b"\xb8\x39\x30\x00\x00", "mov\teax, 12345"
REFUSAL = re.compile(r"^<stdin>:(\d+):\d+: warning: (invalid|potentially)", re.MULTILINE)


class Effect(NamedTuple):
    written: frozenset[str]
    flow: str = ""  # "branch", "jump", "call", "trap" or "stop"
    target: int | None = None
    stack: int | None = None  # A constant that is added to the stack pointer.


class Profile(NamedTuple):
    triple: str
    features: str
    decode: Callable[[bytes, int], Iterable[op.Instruction]]
    read: Callable[[str, list[str]], Effect]
    registers: frozenset[str]
    narrow: Callable[[], Iterator[bytes]]
    wide: Callable[[random.Random], bytes]


class Comparison(NamedTuple):
    agreed: int
    wrong: list[str]
    unknown: Counter[str]  # What only LLVM knows, by mnemonic.
    wider: Counter[str]  # What the decoder takes to write more registers than it does.
    undefined: int  # What only the decoder accepts.


def disassemble(profile: Profile, encodings: list[bytes]) -> Iterator[tuple[str | None, bool]]:
    """The text of each, and whether the architecture says what it does."""
    # A marker follows each, so that a length that LLVM reads otherwise spoils only its own text.
    marker = "".join(f" {byte:#x}" for byte in MARKER) if "x86" in profile.triple else ""
    source = "".join(f"[{' '.join(map(hex, one))}]{marker}\n" for one in encodings)
    options = ["--disassemble", f"-triple={profile.triple}", f"-mattr={profile.features}"]
    options += ["-M", "no-aliases"] if "riscv" in profile.triple else []
    options += ["--output-asm-variant=1"] if "x86" in profile.triple else []
    command = ["llvm-mc-22", *options]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    refused = {int(line): word for line, word in REFUSAL.findall(result.stderr)}
    lines = [line.strip() for line in result.stdout.splitlines() if line[:1] == "\t"]
    if marker:
        *texts, _ = "\n".join(lines).split(MARKER_TEXT)
        assert len(texts) == len(encodings)
        for number, text in enumerate(map(str.strip, texts), 1):
            yield (f"{text}\n(more)" if text and number in refused else text or None), True
        return
    # One line for each means that LLVM found the same lengths.
    assert len(lines) == len(encodings) - Counter(refused.values())["invalid"], result.stderr[-500:]
    rest = iter(lines)
    for number in range(1, len(encodings) + 1):
        yield (None if refused.get(number) == "invalid" else next(rest)), number not in refused


def effect_of(path: op.Path, registers: frozenset[str]) -> Effect:
    written, flow, target, stack = set(), "", None, None
    offsets = {op.SP: 0}
    for one in path:
        match one:
            case op.Compute(name, str(left), "+" | "-", int(right)) if left in offsets:
                offsets[name] = offsets[left] + (right if one.operator == "+" else -right)
                written.add(name)
            case op.Copy(name, str(source)) if source in offsets:
                offsets[name] = offsets[source]
                written.add(name)
            case (
                op.Copy(name) | op.Compute(name) | op.Load(name) | op.Signal("process-stack", name)
            ):
                offsets.pop(name, None)
                written.add(name)
            case op.Clobber(names):
                written.update(names)
                offsets = {name: offsets[name] for name in offsets.keys() - names}
            case op.Branch(to) | op.Jump(to) | op.Call(to):
                flow, target = (
                    type(one).__name__.lower(),
                    op.signed(to, 64) if isinstance(to, int) else None,
                )
                written.update([one.link] if isinstance(one, op.Call) else [])
            case op.Trap() | op.Stop():
                flow = type(one).__name__.lower()
    if op.SP in written and op.SP in offsets:
        stack = op.signed(offsets[op.SP], 64)
    return Effect(frozenset(written) & registers, flow, target, stack)


def compare(profile: Profile, encodings: list[bytes]) -> Comparison:
    agreed = undefined = 0
    wrong, unknown, wider = [], Counter[str](), Counter[str]()
    for code, (text, is_defined) in zip(encodings, disassemble(profile, encodings), strict=True):
        ours = next(iter(profile.decode(code, ADDRESS)), None)
        last = ours.paths[0][-1] if ours and ours.paths[0] else None
        if isinstance(last, op.Stop) and last.problem:
            ours = None
        if text is None or not is_defined:
            undefined += text is None and ours is not None
            continue
        name, _, operands = re.sub(r"\s+(@|# |//).*", "", text).partition("\t")
        if ours is None:
            unknown[name] += 1
            continue
        if "\n" in text:
            wrong.append(f"{code.hex(' ')}: {text!r} has another length")
            continue
        found = [effect_of(path, profile.registers) for path in ours.paths]
        written = frozenset().union(*(one.written for one in found))
        theirs = profile.read(name, OPERAND.findall(operands))
        if theirs.target is not None and "x86" in profile.triple:
            theirs = theirs._replace(target=theirs.target + len(code))
        expected = theirs.written & profile.registers
        is_right = ours.end == ADDRESS + len(code) and written >= expected
        is_right &= found[-1][1:3] == theirs[1:3]
        is_right &= None in (theirs.stack, found[-1].stack) or found[-1].stack == theirs.stack
        if not is_right:
            wrong.append(f"{code.hex(' ')}: {text}: {found} for {theirs}")
        elif written > expected:
            wider[name] += 1
        agreed += is_right
    return Comparison(agreed, wrong, unknown, wider, undefined)


def sample(profile: Profile, count: int, seed: int) -> list[bytes]:
    generator = random.Random(seed)
    return [profile.wide(generator) for _ in range(count)]


def random_word(generator: random.Random) -> int:
    """Many instructions have fields that must be all zeros or all ones, so favour those."""
    word = generator.getrandbits(32)
    for _ in range(generator.randrange(4)):
        field = (1 << generator.randint(3, 5)) - 1 << generator.randrange(28)
        word = word | field if generator.getrandbits(1) else word & ~field
    return word


# Thumb

ARM_NAMES = {f"r{number}": name for number, name in enumerate(thumb_forms.NAMES)}
ARM_REGISTERS = frozenset(thumb_forms.NAMES[:15])
CONDITION = "(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
NO_RESULT = re.compile(
    r"cmp|cmn|tst|teq|pl[di]|mcr|msr|v?st(?!rex|lex)|v?push|vl[ls][dt]m|v?ldm|f(ld|st)m|autg|vctp"
)
TWO_RESULTS = re.compile(
    r"[su]mull|[su]mlal|umaal|smlsld|ldrd|ld[ra]exd|v(r?ml[as]ldav|r?mlalv|addlv)|cx\dd"
    r"|(asr|lsl|lsr|[su]q?r?sh[lr])l$"
)


def read_thumb(mnemonic: str, operands: list[str]) -> Effect:
    name = mnemonic.partition(".")[0]
    words = [ARM_NAMES.get(word, word) for word in operands]
    listed = [
        ARM_NAMES.get(one, one)
        for word in words
        if word[0] == "{"
        for one in word[1:-1].split(", ")
    ]
    target = ADDRESS + 4 + int(words[-1][1:], 0) if words and is_number(words[-1]) else None
    if (name, words) == ("mov", ["r8", "r8"]):  # What Thumb-1 pads with.
        return Effect(frozenset())
    if name in ("b", "bl"):
        return Effect(
            frozenset(["lr"] * (name == "bl")), "call" if name == "bl" else "jump", target
        )
    if re.fullmatch(f"b{CONDITION}|cbn?z|le|letp|wls|wlstp", name):
        return Effect(frozenset(words[:1] if name[0] in "lw" else ()), "branch", target)
    if name == "blx":
        return Effect(frozenset({"lr"}), "call", target)
    if name.startswith(("rfe", "srs", "eret", "smc", "hvc")):
        return read_a32(name, operands)
    if name in ("bx", "bxns", "bxaut", "tbb", "tbh"):
        return Effect(frozenset(), "jump", ADDRESS + 4 if words == ["pc"] else None)
    if name in ("svc", "bkpt", "blxns", "udf", "trap", "__brkdiv0"):
        return Effect(frozenset(), "trap" if name[0] in "sb" else "stop")
    written = set(thumb_results(name, words, listed))
    stack = None
    for number, word in enumerate(words):
        base, *index = word.strip("[]!").split(", ")
        is_followed = word[0] == "[" and words[number + 1 :] and words[-1][0] != "{"
        if word.endswith("!") or is_followed:
            base = base.partition(":")[0]
            written.add(ARM_NAMES.get(base, base))
            step = words[-1] if is_followed else "".join(index)
            stack = int(step[1:], 0) if base == "sp" and is_number(step) else stack
    if name.endswith(("push", "pop")) or (words[:1] == ["sp!"] and name[0] != "f"):
        written.add("sp")
        size = sum(8 if one[0] == "d" else 4 for one in listed)
        # LLVM cuts short a list that runs past the last register.
        is_whole = name[0] != "v" or not (len(listed) == 16 or listed[-1][1:] in ("15", "31"))
        stack = (-size if name.endswith(("push", "db")) else size) if is_whole else None
    if re.fullmatch("(add|sub)[sw]?", name) and {*words[:-1]} == {"sp"} and is_number(words[-1]):
        amount = int(words[-1][1:], 0) % (1 << 32)  # LLVM prints a large one as negative.
        stack = amount if name[0] == "a" else -amount
    if name == "msr" and words[0] == "msp":
        written.add("sp")
    return Effect(frozenset(written), "jump" if "pc" in written else "", None, stack)


def is_number(word: str) -> bool:
    return bool(re.fullmatch(r"#-?(\d+|0x[0-9a-f]+)", word))


def thumb_results(name: str, words: list[str], listed: list[str]) -> list[str]:
    if name in ("pop", "clrm") or name.startswith("ldm"):
        return listed
    if name.startswith(("mrc", "mrrc")):
        return words[2:4]
    if re.match("v[id]w?dup|vshlc", name):
        return words[1:2]
    if NO_RESULT.match(name) or name == "aut":
        return []
    if name.startswith("cx"):
        words = words[1:]
    is_pair = TWO_RESULTS.match(name) or (name.startswith("vmov") and words[0] in ARM_REGISTERS)
    return words[: 2 if is_pair else 1]


def narrow_thumb() -> Iterator[bytes]:
    """`it` changes how LLVM reads what follows, so it has a test of its own."""
    return (
        bits.to_bytes(2, "little") for bits in range(0xE800) if bits >> 8 != 0xBF or not bits & 15
    )


def wide_thumb(generator: random.Random) -> bytes:
    while True:
        word = random_word(generator) | 0xE000_0000
        # `vpt` and `vpst` change what follows too.
        is_predicate = word & 0xEF80_0F10 == 0xEE00_0F00 and word & 0x40_E000
        if word >> 16 >= 0xE800 and not is_predicate:
            return (word >> 16 | (word & 0xFFFF) << 16).to_bytes(4, "little")


def thumb_profile(triple: str, features: str, profile: int) -> Profile:
    decode = partial(thumb.decode, profile=profile)
    return Profile(triple, features, decode, read_thumb, ARM_REGISTERS, narrow_thumb, wide_thumb)


# A32

A32_NAMES = re.compile(
    r"(bl?x?|svc|smc|udf|eret|pop|push|ld[mr]\w*?|v?(push|pop)|v?(ld|st)m(ia|db|da|ib)?|(add|sub)s?|mov|msr"
    rf"|[su]mulls?|[su]mlal\w*?|umaal|lda\w*?|swpb?|str\w*?|stl\w*?){CONDITION}?"
)


def read_a32(mnemonic: str, operands: list[str]) -> Effect:
    name = mnemonic.partition(".")[0]
    match = A32_NAMES.fullmatch(name)
    plain = match[1] if match else name
    if plain in ("b", "bl", "blx") and is_number(operands[0]):
        flow = "call" if plain != "b" else "jump" if name == plain else "branch"
        links = frozenset(["lr"] * (flow == "call"))
        return Effect(links, flow, ADDRESS + 8 + int(operands[0][1:], 0))
    if plain == "bx" and operands == ["pc"]:
        return Effect(frozenset(), "jump", ADDRESS + 8)
    if plain in ("smc", "hvc"):
        return Effect(frozenset(), "trap")
    if plain == "eret" or plain.startswith("rfe"):
        moved = (word[:-1] for word in operands if word.endswith("!"))
        return Effect(frozenset(ARM_NAMES.get(one, one) for one in moved), "jump")
    if plain.startswith("srs"):
        return Effect(frozenset(["sp"] * operands[0].endswith("!")))
    is_user = operands[-1:] == ["^"]
    if plain.startswith(("push", "pop", "ldm", "stm")) and plain.endswith("da"):
        plain = plain[:-2] + "db"  # It moves the base as far.
    effect = read_thumb(plain, operands[:-1] if is_user else operands)
    if is_user and not effect.flow:
        return effect._replace(written=effect.written - {"sp", "lr"})
    return effect


def wide_a32(generator: random.Random) -> bytes:
    return (random_word(generator) | generator.choice([0, 0xE000_0000])).to_bytes(4, "little")


# RISC-V

RISCV_REGISTERS = frozenset(riscv.NAMES[1:])
RISCV_NO_RESULT = re.compile(
    r"(c\.)?f?s[bhwdq](sp)?(\.|$)|fence|sf\.|cbo|prefetch|[sh](fence|inval)|hsv|(c\.)?sspush|(c\.)?sspopchk"
)
TABLE = tuple(0x2000 + 4 * index for index in range(256))


def read_riscv(name: str, words: list[str], *, word: int) -> Effect:
    plain = name.removeprefix("c.")
    if name.startswith("cm."):
        return read_code_size(name[3:], words)
    if re.fullmatch("b(eq|ne|lt|ge)[uz]?", plain):
        return Effect(frozenset(), "branch", ADDRESS + int(words[-1], 0))
    if plain in ("j", "jal", "jr", "jalr"):
        link = words[0] if name == plain else "ra" if "l" in plain else "zero"
        target = None if plain[-1] == "r" else ADDRESS + int(words[-1], 0)
        return Effect(frozenset({link}), "jump" if link == "zero" else "call", target)
    if name == "sf.cease" or plain in ("ecall", "ebreak", "mret", "sret", "mnret", "dret", "unimp"):
        return Effect(frozenset(), "trap" if plain[0] == "e" else "stop")
    written = [] if RISCV_NO_RESULT.match(name) else words[:1]
    is_double = re.fullmatch(r"f(?!eq|lt|le|class)\w+\.d(\.\w+)?|(c\.)?ld(sp)?|amocas\.d.*", name)
    is_pair = (word == 4 and is_double) or name.startswith("amocas.q")
    if is_pair and written and written[0] in RISCV_REGISTERS:
        written.append(riscv.NAMES[riscv.NAMES.index(written[0]) + 1])
    moves = plain in ("addi", "addi16sp") and {*words[:-1]} == {"sp"}
    return Effect(frozenset(written), stack=int(words[-1], 0) if moves else None)


def read_code_size(name: str, words: list[str]) -> Effect:
    if name in ("jt", "jalt"):
        links = frozenset(["ra"] * (name == "jalt"))
        return Effect(links, "call" if links else "jump", TABLE[int(words[0], 0)])
    if name.startswith("mv"):
        return Effect(frozenset(words if name == "mvsa01" else ("a0", "a1")))
    # The list is written as {ra, s0-s3}.
    last = re.findall(r"s(\d+)", words[0])
    saved = ["ra", *(f"s{number}" for number in range(int(last[-1]) + 1 if last else 0))]
    written = ["sp"] if name == "push" else ["sp", *saved, *["a0"] * (name == "popretz")]
    return Effect(frozenset(written), "jump" if "ret" in name else "", None, int(words[1], 0))


def narrow_riscv() -> Iterator[bytes]:
    return (bits.to_bytes(2, "little") for bits in range(1 << 16) if bits & 3 != 3)


def wide_riscv(generator: random.Random) -> bytes:
    while (word := random_word(generator) | 3) & 0x1F == 0x1F:  # That begins a longer one.
        pass
    return word.to_bytes(4, "little")


def riscv_profile(word: int, names: str) -> Profile:
    names += " m a zba zbb zbc zbs zbkb zbkx zkn zks zicond zicbom zicboz zimop zcmop zcb zacas"
    extensions = riscv.named_extensions({*names.split()}, word)._replace(jump_table=TABLE)
    return Profile(
        f"riscv{8 * word}",
        ",".join(f"+{name}" for name in names.split()),
        partial(riscv.decode, extensions=extensions),
        partial(read_riscv, word=word),
        RISCV_REGISTERS,
        narrow_riscv,
        wide_riscv,
    )


# AArch64

AARCH64_REGISTERS = frozenset({*(f"x{number}" for number in range(31)), "sp"})
AARCH64_NO_RESULT = re.compile(r"c?cm[pn]$|tst|r?prf|st(?!l?x[rp]|64bv)|cterm|rmif|setf|wf[ei]t")


def read_aarch64(name: str, operands: list[str]) -> Effect:
    words = [re.sub(r"^w(?=\d)", "x", word).replace("wsp", "sp") for word in operands]
    if re.fullmatch(r"bl?|bc?\.\w+|[ct]bn?z", name):
        flow = {"b": "jump", "bl": "call"}.get(name, "branch")
        return Effect(frozenset(["x30"] * (name == "bl")), flow, ADDRESS + int(words[-1][1:], 0))
    if re.fullmatch("(bl?r|ret)(a[ab]z?)?", name):
        return Effect(frozenset(["x30"] * ("l" in name)), "call" if "l" in name else "jump")
    if re.fullmatch("svc|hvc|smc|hlt", name):
        return Effect(frozenset(), "trap")
    if re.fullmatch("brk|udf|eret(a[ab])?|drps", name):
        return Effect(frozenset(), "stop")
    written = set() if AARCH64_NO_RESULT.match(name) else set(words[:1])
    if re.match("ld(add|clr|eor|set|[su]max|[su]min)|swp", name):
        written = {words[1]}
    elif re.match(r"ld\w*p(sw)?$|casp", name):
        written = set(words[:2])
    stack = None
    for number, word in enumerate(words):
        is_followed = word[0] == "[" and number + 1 < len(words)
        if word.endswith("!") or is_followed:
            base, *index = word.strip("[]!").split(", ")
            written.add(base)
            step = words[-1] if is_followed else "".join(index)
            stack = int(step[1:], 0) if base == "sp" and is_number(step) else stack
    if name in ("add", "sub") and operands[:2] == ["sp", "sp"] and is_number(words[2]):
        stack = int(words[2][1:], 0) * (1 if name == "add" else -1) << 12 * (len(words) > 3)
    return Effect(frozenset(written), stack=stack)


def wide_aarch64(generator: random.Random) -> bytes:
    return random_word(generator).to_bytes(4, "little")


# x86-64

X86_REGISTERS = frozenset(register for register, _ in x86.REGISTERS.values())
X86_MAPS = (b"", b"", b"", b"\x0f", b"\x0f", b"\x0f\x38", b"\x0f\x3a")
X86_NO_RESULT = re.compile(
    r"(cmp|test|bt|push|nop|i?div|mul|outs?.?|lldt|ltr|lmsw|ver[rw]|vmwrite|inv\w+|wr\w+|ptwrite|scas.?)$"
)
X86_UNNAMED = {
    r"cbw|cwde|cdqe|lahf|xlatb|cmpxchg|lods.?|xbegin": "rax",
    r"cwd|cdq|cqo": "rdx",
    r"i?div|mul|rdtscp?|rdmsr|rdpmc|xgetbv|rdpkru|cmpxchg(8|16)b": "rax",
    r"rdtscp?|rdmsr|rdpmc|xgetbv|rdpkru|cmpxchg(8|16)b": "rdx",
    r"cpuid": "rax rbx rcx rdx",
    r"loop\w*|v?pcmp.stri|rdtscp": "rcx",
    r"(push|pop)(fq?)?": "sp",
    r"leave": "sp rbp",
}


def read_x86(name: str, operands: list[str]) -> Effect:
    if re.fullmatch("syscall|int3?|hlt", name):
        return Effect(frozenset(), "trap")
    if re.match("ud|iret|sysret", name):
        return Effect(frozenset(), "stop")
    if name == "ret":
        return Effect(frozenset({"sp"}), "jump", None, 8)
    written = {
        one
        for pattern, names in X86_UNNAMED.items()
        if re.fullmatch(pattern, name)
        for one in names.split()
    }
    if re.match("j|loop|call|xbegin", name):
        flow = {"jmp": "jump", "call": "call"}.get(name, "branch")
        # It is counted from the end of the instruction, which the caller adds.
        distance = int(operands[0], 0) if is_number("#" + operands[0]) else None
        return Effect(frozenset(written), flow, None if distance is None else ADDRESS + distance)
    is_read = X86_NO_RESULT.match(name) or (name == "imul" and len(operands) == 1)
    results = operands[: 0 if is_read else 2 if name in ("xchg", "xadd", "mulx") else 1]
    written |= {x86.REGISTERS[word][0] for word in results if word in x86.REGISTERS}
    stack = {"push": -8, "pop": 8}.get(name.rstrip("fq"))
    return Effect(frozenset(written), stack=stack)


def wide_x86(generator: random.Random) -> bytes:
    """An instruction as long as the decoder says, which LLVM must then use up exactly."""
    while True:
        start = generator.choice([b"", b"", b"\x66"])
        start += generator.choice([b"", bytes([0x40 + generator.randrange(16)])])
        start += generator.choice(X86_MAPS)
        if not generator.randrange(4):
            start = generator.choice([b"\xc4\xe2", b"\xc4\xe3", b"\xc5", b"\x62\xf1"])
        code = start + generator.randbytes(12)
        first = next(x86.decode(code, ADDRESS), None)
        if first and code[len(start)] not in x86.PREFIXES:
            return code[: first.end - ADDRESS]


SIFIVE = "xsifivecease xsifivecflushdlone xsifivecdiscarddlone"
CUSTOM = "+cdecp0,+cdecp1,+cdecp2"
PROFILES = {
    "armv6-m": thumb_profile("thumbv6m", "", thumb_forms.V7_M),
    "armv7e-m": thumb_profile("thumbv7em", "+fp-armv8d16", thumb_forms.V7_M),
    "armv8-m.base": thumb_profile("thumbv8m.base", "+8msecext", thumb_forms.V8_M),
    "armv8-m.main": thumb_profile(
        "thumbv8m.main", f"+8msecext,+dsp,+fp-armv8d16,{CUSTOM}", thumb_forms.V8_M
    ),
    "armv8.1-m": thumb_profile(
        "thumbv8.1m.main", f"+8msecext,+mve.fp,+fp64,+pacbti,{CUSTOM}", thumb_forms.V8_1_M
    ),
    "armv8-a": thumb_profile("thumbv8a", "+neon,+fullfp16,+crc", thumb_forms.APPLICATION),
    "a32": Profile(
        "armv8a",
        "+neon,+fullfp16,+crc,+trustzone,+virtualization",
        a32.decode,
        read_a32,
        ARM_REGISTERS,
        lambda: iter(()),
        wide_a32,
    ),
    "aarch64": Profile(
        "aarch64",
        "+v9.3a,+sve2,+sme,+mte,+mops,+ls64,+crypto",
        aarch64.decode,
        read_aarch64,
        AARCH64_REGISTERS,
        lambda: iter(()),
        wide_aarch64,
    ),
    "x86-64": Profile(
        "x86_64", "", x86.decode, read_x86, X86_REGISTERS, lambda: iter(()), wide_x86
    ),
    "rv32gc": riscv_profile(4, "f d c zfa zfh"),
    "rv32-zcmp": riscv_profile(4, "zca zcmp zcmt zdinx zilsd zclsd"),
    "rv64gcv": riscv_profile(8, "f d c v zfa zfh zabha h svinval zawrs " + SIFIVE),
    "rv64-zcmp": riscv_profile(8, "zca zcmp zcmt f"),
}
