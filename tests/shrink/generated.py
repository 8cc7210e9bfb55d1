"""Random programs that repeat themselves, and a machine that runs them under interrupts.

Every function works on a state that it is given, so the main program and the interrupt handler can
share them. The handler starts from the same state each time, so no result depends on timing.
"""

import random
import struct
from pathlib import Path

import unicorn as uc
from linking import Elf, write
from stack.programs import arm, riscv
from support import run
from unicorn import arm_const, riscv_const

import fitlink

TARGETS = {
    "v6-m": arm("-mcpu=cortex-m0"),
    "v7-m": arm("-mcpu=cortex-m3"),
    "v7e-m": arm("-mcpu=cortex-m4", "-mfloat-abi=hard"),
    "v8-m.base": arm("-mcpu=cortex-m23"),
    "v8-m.main": arm("-mcpu=cortex-m33", "-mfloat-abi=soft"),
    "rv32imac": riscv(32, "-march=rv32imac", "-mabi=ilp32"),
    "rv32im": riscv(32, "-march=rv32im", "-mabi=ilp32"),
    "rv32iac": riscv(32, "-march=rv32iac", "-mabi=ilp32", "-mcmodel=medany"),
    "rv64imac": riscv(64, "-march=rv64imac", "-mabi=lp64", "-mcmodel=medany"),
}
LEVELS = ["-O0", "-O1", "-O2", "-O3", "-Os", "-Oz"]
OPTIONS = ["-fno-omit-frame-pointer", "-fdata-sections", "-funwind-tables", "-fno-inline"]
DEBUG = ["-g", "-gdwarf-4", "-gdwarf-3", "-g0"]
FLASH, RAM, SIZE, NOWHERE = 0x1000_0000, 0x2000_0000, 0x10_0000, 0x1008_0000
SCRIPT = f"""ENTRY(start) EXTERN(handler)
MEMORY {{ FLASH : ORIGIN = {FLASH}, LENGTH = 512K  RAM : ORIGIN = {RAM}, LENGTH = 64K }}
SECTIONS {{
  .text : {{ *(.text .text.*) *(.rodata .rodata.* .srodata*) *(.ARM.extab*) }} >FLASH
  .ARM.exidx : {{ *(.ARM.exidx*) }} >FLASH
  .eh_frame : {{ KEEP(*(.eh_frame)) }} >FLASH
  .data : {{ *(.data .data.*) __global_pointer$ = . + 0x800; *(.sdata .sdata.*) }} >RAM
  .bss : {{ *(.sbss .sbss.*) *(.bss .bss.*) }} >RAM
}}"""
START = """
void run(void), finish(void);
void start(void) { run(); finish(); }
__attribute__((noinline)) void finish(void) { for (;;) __asm__ volatile(""); }
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
void *memcpy(void *to, const void *from, __SIZE_TYPE__ size) {
  while (size--) ((volatile char *)to)[size] = ((const char *)from)[size];
  return to;
}
void __aeabi_memcpy4(void *to, const void *from, unsigned size) { memcpy(to, from, size); }
void __aeabi_memcpy8(void *to, const void *from, unsigned size) { memcpy(to, from, size); }
"""
PRELUDE = r"""
#include <stdarg.h>
#define KEEP __attribute__((noinline))
typedef unsigned U;
typedef struct {
  U w[8]; unsigned long long wide; unsigned short half[4]; unsigned char byte[8];
} S;
typedef U (*Function)(S *, U, U);
volatile U results[3], zero, dial = 77, shared;
U steps[600] = {5, 9, 1, 4}, scale = 3, spare[900], bias = 11;
extern void absent(U) __attribute__((weak));
static KEEP __attribute__((noreturn)) void fail(U why) { for (;;) results[2] = why; }
KEEP U mix(U x) { return x * 5 + zero; }
static KEEP U text(const char *p) { U h = 0; while (*p) h = h * 31 + *p++; return h; }
static KEEP U sum(int n, ...) {
  va_list v; U t = 0; va_start(v, n); while (n--) t = t * 3 + va_arg(v, U); va_end(v); return t;
}
"""
FINALE = """
static KEEP U work(U seed) {
  S s;
  for (int i = 0; i < 8; i++) s.w[i] = s.byte[i] = s.half[i & 3] = seed = seed * 69069 + 1;
  s.wide = seed;
  %s
  for (int i = 0; i < 8; i++) seed = seed * 33 + s.w[i] + s.byte[i] + s.half[i & 3] + s.wide;
  return seed;
}
void run(void) { for (U i = 0; i < 3; i++) results[0] = results[0] * 7 + work(i + zero); }
#ifdef __riscv
__attribute__((interrupt))
#endif
void handler(void) {
  S s;
  for (int i = 0; i < 8; i++) s.w[i] = s.byte[i] = s.half[i & 3] = i;
  s.wide = 1;
  U found = %s(&s, 1, 2) | 1;
  if (results[1] && results[1] != found) fail(1);
  results[1] = found;
}
"""


class Generator:
    def __init__(self, seed, has_atomics):
        self.random = random.Random(seed)
        self.has_atomics = has_atomics
        self.constants = [hex(self.random.getrandbits(32)) + "u" for _ in range(4)]
        self.text = [PRELUDE]
        self.count = 0

    def value(self):
        pick = self.random.choice
        fields = [f"s->w[{pick(range(8))}]", f"s->half[{pick(range(4))}]", "s->byte[a & 7]"]
        others = ["dial", "scale", "bias", "steps[b & 3]", "spare[a & 15]", f"{pick(range(300))}u"]
        return pick(["a", "b", *fields, *fields, pick(others), pick(self.constants)])

    def expression(self, depth=2):
        if not depth or self.random.random() < 0.2:
            return f"(U){self.value()}"
        left, right = self.expression(depth - 1), self.expression(depth - 1)
        forms = [
            "{} + {}",
            "{} ^ {}",
            "{} - {}",
            "{} * {}",
            "{} >> ({} & 7)",
            "{0} < {1} ? {0} : b",
        ]
        return f"({self.random.choice(forms).format(left, right)})"

    def simple(self, callees):
        pick, value = self.random.choice, self.expression()
        place = pick(["a", "b", f"s->w[{pick(range(8))}]", "s->half[b & 3]", "s->byte[1]"])
        forms = [f"{place} += {value};"] * 6 + [
            f"s->wide = s->wide * {pick(self.constants)} + s->wide / ({value} | 1);",
            f"{place} ^= (U)(({value} & 0xFFF) * {pick(['1.25', '0.1', '3.7f', '0.3f'])});",
            f'{place} += text("{pick(["left", "right", "upright"])}") + {value} % (b | 1);',
            f"{place} += sum(5, a, b, {value}, a, 4u);",
            f"if (zero) fail({value});",
            f"if (absent) absent({value});",
        ]
        if self.has_atomics:
            forms.append(f"__atomic_fetch_add(&shared, {value}, __ATOMIC_SEQ_CST);")
        calls = [f"{place} += {each}(s, {self.value()}, {pick(['a', '7'])});" for each in callees]
        return pick(calls if calls and self.random.random() < 0.3 else forms)

    def statement(self, idioms, callees, endings, depth=2):
        pick, roll = self.random.choice, self.random.random()

        def inner():
            return self.statement(idioms, callees, endings, depth - 1)

        if not depth or roll < 0.55:
            return pick(idioms) if self.random.random() < 0.7 else self.simple(callees)
        if roll < 0.7:
            return f"if ({self.expression(1)} & 4) {{ {inner()} }} else {{ {inner()} }}"
        if roll < 0.78:
            return f"if (!({self.value()} & 3)) {{ {pick(endings)} }}"
        if roll < 0.85:
            return f"for (U i = a & 1; i < 2; i++) {{ {inner()} }}"
        if roll < 0.9 and callees:
            table = f"static const Function table[] = {{{pick(callees)}, {pick(callees)}}};"
            return f"{{ {table} b += table[a & 1](s, b, a); }}"
        self.count += 1
        if roll < 0.92:
            one, two = f"one{self.count}", f"two{self.count}"
            table = f"static void *const to[] = {{&&{one}, &&{two}}}; goto *to[b & 1];"
            return f"{{ {table} {one}: {pick(idioms)} {two}: a++; }}"
        cases = [f"case {n}: {pick(idioms)} {pick(['break;', 'break;', ''])}" for n in range(7)]
        return f"switch (a & 7) {{ {' '.join(cases)} }}"

    def crowded(self, callee):
        """So many values live across a call that gcc keeps some in temporary registers."""
        names = [f"v{n}" for n in range(self.random.randint(12, 22))]
        values = ", ".join(f"{name} = dial + {n}" for n, name in enumerate(names))
        total = "".join(f" a = a * 3 + {name};" for name in names)
        return f"{{ U {values}; b += {callee}(s, a, b); {total} }}"

    def layer(self, below, idioms):
        pick = self.random.choice
        idioms = idioms + [self.simple(below) + self.simple(below) for _ in range(3 * bool(below))]
        endings = [f"{pick(idioms)} return {self.expression(1)};" for _ in range(2)]
        endings += [f"return {pick(below)}(s, b, 3);"] if below else []
        for _ in range(self.random.randint(4, 7)):
            self.count += 1
            name, length = f"f{self.count}", self.random.randint(0, 5)
            body = [self.statement(idioms, below, endings) for _ in range(length)]
            body.insert(self.random.randint(0, length), "b += mix(a);" * (self.count % 3 != 0))
            body += [self.crowded(pick(below))] if below and self.random.random() < 0.3 else []
            head = f"{pick(['static KEEP', 'KEEP', 'static'])} U {name}(S *s, U a, U b)"
            self.text.append(f"{head} {{\n" + "\n".join([*body, pick(endings)]) + "\n}")
            yield name

    def program(self):
        idioms = [self.simple([]) for _ in range(5)]
        idioms += [f"a += {self.expression()}; s->w[2] ^= {self.expression()};" for _ in range(4)]
        leaves = list(self.layer([], idioms))
        top = list(self.layer(list(self.layer(leaves, idioms)) + leaves[:2], idioms))
        calls = "".join(f"seed += {name}(&s, seed, s.w[1]);" for name in top[1:])
        return "\n".join([*self.text, FINALE % (calls, leaves[0])])


def build(target, seed, debug=None):
    """Compile a program in the current folder, and return the words that link it."""
    tools, chance = TARGETS[target], random.Random(f"{target} {seed} options")
    is_clang, level = seed % 2, LEVELS[seed // 2 % len(LEVELS)]
    flags = [level, debug or chance.choice(DEBUG), *(f for f in OPTIONS if chance.random() < 0.3)]
    flags += ["-ffunction-sections"] * (chance.random() < 0.6)
    if target.startswith("rv"):
        flags += [each for each in ("-msave-restore", "-mno-relax") if chance.random() < 0.25]
    if "-ffunction-sections" in flags and chance.random() < 0.3:
        flags.append("-falign-functions=16")
    has_atomics = target not in ("v6-m", "rv32im")
    write("program.c", Generator(f"{target} {seed}", has_atomics).program())
    write("start.c", START)
    driver = ["clang-22", *tools.clang] if is_clang else tools.gcc
    run(*driver, "-ffreestanding", "-w", "-c", *flags, "program.c", "start.c")
    library = run(*tools.gcc, "-print-libgcc-file-name").stdout.strip()
    words = ["-T", write("board.ld", SCRIPT), "--gc-sections", "start.o", "program.o", library]
    return [*words, "--no-stack-check", "--no-warn-mismatch"]


def link(words, *options):
    return fitlink.link(args=[*words, *options])


class Machine:
    """Runs a program to `finish`. An interrupt may come between any two instructions."""

    def __init__(self, linked):
        file = Elf(linked.image).file
        self.symbols = {name: symbol.address for name, symbol in linked.symbols.items()}
        self.is_arm = file["e_machine"] == "EM_ARM"
        if self.is_arm:
            self.cpu = uc.Uc(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB)
            self.cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_MAX)
            self.cpu.reg_write(arm_const.UC_ARM_REG_FPEXC, 1 << 30)
            self.pc, self.sp = arm_const.UC_ARM_REG_PC, arm_const.UC_ARM_REG_SP
        else:
            mode = uc.UC_MODE_RISCV64 if file.elfclass == 64 else uc.UC_MODE_RISCV32
            self.cpu = uc.Uc(uc.UC_ARCH_RISCV, mode)
            self.cpu.reg_write(riscv_const.UC_RISCV_REG_GP, self.symbols["__global_pointer$"])
            self.pc, self.sp = riscv_const.UC_RISCV_REG_PC, riscv_const.UC_RISCV_REG_SP
        self.cpu.mem_map(FLASH, SIZE, uc.UC_PROT_READ | uc.UC_PROT_EXEC)
        self.cpu.mem_map(RAM, SIZE)
        for segment in file.iter_segments("PT_LOAD"):
            self.cpu.mem_write(segment["p_vaddr"], segment.data())
        self.cpu.reg_write(self.sp, RAM + SIZE)

    def results(self, seed=0):
        chance, finish = random.Random(seed), self.symbols["finish"] & ~1
        address = self.symbols["start"]
        for slice_ in range(2000):
            self.interrupt()
            count = chance.randint(20, 600) + 10 * slice_
            self.cpu.emu_start(address | self.is_arm, finish, count=count)
            if (address := self.cpu.reg_read(self.pc)) == finish:
                return struct.unpack("<3I", self.cpu.mem_read(self.symbols["results"], 12))
        raise AssertionError("the program did not finish")

    def interrupt(self):
        """A Cortex-M saves the registers itself. On RISC-V the handler does."""
        cpu, saved = self.cpu, self.cpu.context_save()
        if self.is_arm:
            cpu.reg_write(self.sp, cpu.reg_read(self.sp) - 32 & ~7)
            cpu.reg_write(arm_const.UC_ARM_REG_LR, NOWHERE | 1)
            cpu.reg_write(
                arm_const.UC_ARM_REG_CPSR, cpu.reg_read(arm_const.UC_ARM_REG_CPSR) & 0x1FF
            )
        else:
            cpu.reg_write(riscv_const.UC_RISCV_REG_MEPC, NOWHERE)
            cpu.reg_write(riscv_const.UC_RISCV_REG_MSTATUS, 0x1800)
        cpu.emu_start(self.symbols["handler"], NOWHERE, count=1_000_000)
        assert cpu.reg_read(self.pc) == NOWHERE, "the handler did not return"
        if self.is_arm:
            cpu.context_restore(saved)


def compare(words, choices):
    """Require the plain link's results with each list of techniques. Return the sizes."""
    plain = link(words)
    expected, sizes = Machine(plain).results(), {"": plain.sections[".text"].size}
    assert expected[1] and not expected[2]
    for choice in choices:
        linked = link(words, f"--shrink={choice}")
        Path("shrunk.elf").write_bytes(linked.image)
        assert Machine(linked).results(len(sizes)) == expected, f"--shrink={choice}"
        sizes[choice or "all"] = linked.sections[".text"].size
    return sizes
