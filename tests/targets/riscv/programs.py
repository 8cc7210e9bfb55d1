"""Programs that log what each relaxable sequence computes, so that running one judges its link."""

import io
import random
from dataclasses import dataclass, field

from elftools.common.construct_utils import ULEB128
from targets.riscv.tools import Machine, assemble

LOG = 0x7000_0000
FILES = 2
DATA_SYMBOLS = 10
CONSTANTS = [0, 4, 0x7FF, 0x800, 0x1F7FF, 0x1F800, -4, -0x800, -0x801, -0x20800, -0x20801]


@dataclass
class Program:
    bits: int
    assembler: str
    script: str = ""
    sources: list[str] = field(default_factory=list)
    extensions: str = "imac"
    # What it logs, as a symbol and an addend.
    expected: list[tuple[str, int]] = field(default_factory=list)
    aligned: dict[str, int] = field(default_factory=dict)
    differences: list[tuple[str, str]] = field(default_factory=list)

    def objects(self):
        options = {"extensions": self.extensions, "assembler": self.assembler}
        return [
            assemble(source, self.bits, name=f"part{number}", **options)
            for number, source in enumerate(self.sources)
        ]

    def check(self, elf):
        machine = Machine(elf)
        machine.map(LOG, 8 * len(self.expected) + 8)
        machine["s1"], machine["tp"] = LOG, 0
        machine.run(elf.address("_start"), elf.address("finish"))
        expected = [(elf.address(name) + addend) % 2**self.bits for name, addend in self.expected]
        assert machine["s1"] == LOG + len(expected) * self.bits // 8
        assert machine.words(LOG, len(expected)) == expected
        for name, alignment in self.aligned.items():
            assert elf.address(name) % alignment == 0, name
        table = io.BytesIO(elf.sections[".table"].data())
        for start, end in self.differences:
            distance = elf.address(end) - elf.address(start)
            assert int.from_bytes(table.read(4), "little") == distance
            assert elf.symbols[start]["st_size"] == distance
            if self.assembler == "llvm":
                assert ULEB128("").parse_stream(table) == distance


def generate(seed):
    return _Writer(random.Random(seed)).program()


class _Writer:
    """A chain of functions in shuffled sections. Each does some things and jumps to the next."""

    def __init__(self, chance):
        self.chance = chance
        self.made = Program(chance.choice([32, 64]), chance.choice(["gnu", "llvm"]))
        self.made.extensions = chance.choice(["imac", "imac", "ima"])
        self.word = self.made.bits // 8
        self.store, self.load = ("sw", "lw") if self.word == 4 else ("sd", "ld")
        self.leaves = chance.randint(1, 5)
        self.labels = 0

    def program(self):
        chance, made = self.chance, self.made
        count = chance.randint(1, 10)
        functions = [self.function(number, count) for number in range(count)]
        functions += [self.leaf(number) for number in range(self.leaves)]
        chance.shuffle(functions)
        start = """.section .text.start,"ax"\n.globl _start, finish\n_start:
            .option push\n.option norelax\nlla gp, __global_pointer$\n.option pop
            tail f0\nfinish: ebreak"""
        made.sources = ["\n".join(text for _, text in functions[n::FILES]) for n in range(FILES)]
        made.differences = [
            (name, f"{name}_end") for n in range(FILES) for name, _ in functions[n::FILES]
        ]
        made.sources[0] += f"\n{start}\n{self.data()}"
        code, data = chance.choice([(0, 0x2000_0000), (0x2000_0000, 0), (0x1_E000, 0x100_0000)])
        constants = "".join(f"k{n} = {value};" for n, value in enumerate(CONSTANTS))
        far = code + chance.choice([0x8_0000, 0xF_FF00, 0x10_0100, 0x40_0000])
        made.script = f"""SECTIONS {{
            .text {code} : {{ *(.text .text.*) }}
            .far {far} : {{ *(.far.*) }}
            .data {data} : {{
                __global_pointer$ = . + {chance.choice([0x800, 0x934, 0x1004])}; *(.data) }}
            .tdata : {{ *(.tdata) }}
            .table 0x30000000 : {{ *(.table) }} }} {constants}"""
        return made

    def data(self):
        lines = []
        for prefix, section in (("d", ".data"), ("t", '.section .tdata,"awT"')):
            lines += [section, ".p2align 4"]
            for n in range(DATA_SYMBOLS):
                name, gap = f"{prefix}{n}", 16 * self.chance.choice([0, 0, 1, 60, 126, 127])
                words = f".{self.word}byte d{n}, d{n} + 1" if prefix == "d" else ".8byte 0, 0"
                lines += [f".globl {name}\n.p2align 4\n{name}: {words}", f".skip {gap + 1}"]
        return "\n".join(lines)

    def wrap(self, name, body):
        section = self.chance.choice([".text", f".text.{name}", f".text.{name}", f".far.{name}"])
        uleb = f".uleb128 {name}_end - {name}" * (self.made.assembler == "llvm")
        return (
            name,
            f""".section {section},"ax"\n.globl {name}\n{name}:\n{body}
            {name}_end:\n.size {name}, {name}_end - {name}
            .section .table,"a"\n.4byte {name}_end - {name}\n{uleb}""",
        )

    def leaf(self, number):
        return self.wrap(f"leaf{number}", "auipc a0, 0\nret")

    def function(self, number, count):
        steps = [self.call, self.call, self.address, self.access, self.thread, self.align, self.gap]
        body = [self.chance.choice(steps)() for _ in range(self.chance.randint(0, 14))]
        following = f"f{number + 1}" if number + 1 < count else "finish"
        return self.wrap(f"f{number}", "\n".join([*body, f"tail {following}"]))

    def log(self, code, name, addend=0):
        self.made.expected.append((name, addend))
        return f"{code}\n{self.store} a0, 0(s1)\naddi s1, s1, {self.word}"

    def call(self):
        name = f"leaf{self.chance.randrange(self.leaves)}"
        return self.log(f"call {name}", name)

    def address(self):
        chance = self.chance
        name = chance.choice([f"d{chance.randrange(DATA_SYMBOLS)}", "leaf0"])
        addend = chance.choice([0, 0, 1, -16, 2040])
        if chance.random() < 0.3:
            name, addend = f"k{chance.randrange(len(CONSTANTS))}", 0
        place = f"{name}{addend:+}"
        absolute = f"lui a0, %hi({place})\naddi a0, a0, %lo({place})"
        return self.log(chance.choice([absolute, f"lla a0, {place}"]), name, addend)

    def access(self):
        """Each word of data holds a known value, which is read and written back."""
        name = f"d{self.chance.randrange(DATA_SYMBOLS)}"
        forms = [
            f"""lui a1, %hi({name})\n{self.load} a0, %lo({name})(a1)
            {self.store} a0, %lo({name})(a1)""",
            f"{self.load} a0, {name}\n{self.store} a0, {name}, t0",
        ]
        return self.log(self.chance.choice(forms), name)

    def thread(self):
        name = f"t{self.chance.randrange(DATA_SYMBOLS)}"
        self.labels += 1
        label = f".Lt{self.labels}"
        forms = [
            f"""lui a0, %tprel_hi({name})\nadd a0, a0, tp, %tprel_add({name})
            addi a0, a0, %tprel_lo({name})""",
            f"""{label}: auipc a1, %tlsdesc_hi({name})
            {self.load} t1, %tlsdesc_load_lo({label})(a1)\naddi a0, a1, %tlsdesc_add_lo({label})
            jalr t0, 0(t1), %tlsdesc_call({label})""",
        ]
        return self.log(self.chance.choice(forms[: 1 + (self.made.assembler == "llvm")]), name)

    def align(self):
        self.labels += 1
        name, power = f"aligned{self.labels}", self.chance.randint(2, 6)
        self.made.aligned[name] = 1 << power
        return self.log(f".p2align {power}\n{name}: auipc a0, 0", name)

    def gap(self):
        size = 4 * self.chance.choice([1, 20, 120, 250, 480, self.chance.randint(1, 520)])
        return f"j 1f\n.fill {size // 4}, 4, 0\n1:"
