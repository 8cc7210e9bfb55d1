"""Random C programs whose one run takes every chain of calls, and the tools that build them.

Functions come in layers and call only the layer below, so nothing recurses.
"""

import random
from functools import cache
from pathlib import Path
from typing import NamedTuple

from support import run


class Target(NamedTuple):
    gcc: list[str]
    clang: list[str]
    linker: list[str]


def arm(*flags):
    flags = [*([] if "-marm" in flags else ["-mthumb"]), *flags]
    clang = ["--target=arm-none-eabi", *flags]
    return Target(["arm-none-eabi-gcc", *flags], clang, ["arm-none-eabi-ld"])


def riscv(bits, *flags):
    linker = ["riscv64-unknown-elf-ld", f"-melf{bits}lriscv"]
    return Target(["riscv64-unknown-elf-gcc", *flags], [f"--target=riscv{bits}", *flags], linker)


TARGETS = {
    "thumb1": arm("-mcpu=cortex-m0"),
    "thumb2": arm("-mcpu=cortex-m4", "-mfloat-abi=hard"),
    "a32": arm("-marm", "-mcpu=cortex-a7", "-mfloat-abi=hard"),
    "armv4t": arm("-marm", "-mcpu=arm7tdmi"),
    "riscv32": riscv(32, "-march=rv32imac", "-mabi=ilp32"),
    "riscv64": riscv(64, "-march=rv64imac", "-mabi=lp64", "-mcmodel=medany"),
    "aarch64": Target(
        ["aarch64-linux-gnu-gcc-12"], ["--target=aarch64-linux-gnu"], ["aarch64-linux-gnu-ld"]
    ),
    "x86-64": Target(["gcc"], ["--target=x86_64-linux-gnu"], ["ld"]),
}
LEVELS = ["-O0", "-O1", "-O2", "-O3", "-Os"]
OPTIONS = [
    "-ffunction-sections",
    "-fno-omit-frame-pointer",
    "-fomit-frame-pointer",
    "-fno-pie",
    "-fno-inline",
    "-fpic",
]

PRELUDE = r"""
#include <stdarg.h>
#include <stddef.h>
#define KEEP __attribute__((noinline))
typedef int (*Function)(int);
struct Big { int words[9]; };
struct Command { const char *name; Function run; int cost; };
struct Driver { Function open, close; };
volatile int sink, zero;
volatile long long wide = 12345678901;
Function volatile hook;
KEEP void finish(void) { for (;;) sink = 0; }
KEEP void touch(volatile char *bytes) { bytes[0] = 1; }
void *memcpy(void *to, const void *from, size_t size) {
  while (size--) ((volatile char *)to)[size] = ((const char *)from)[size];
  return to;
}
void *memset(void *to, int value, size_t size) {
  while (size--) ((volatile char *)to)[size] = value;
  return to;
}
void __aeabi_memcpy(void *to, const void *from, size_t size) { memcpy(to, from, size); }
void __aeabi_memcpy4(void *to, const void *from, size_t size) { memcpy(to, from, size); }
"""


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.text = [PRELUDE]
        self.count = 0

    def name(self):
        self.count += 1
        return f"n{self.count}"

    def define(self, signature, body, result="x + sink"):
        """Add a function with a frame of some size, and return its name."""
        name, size = self.name(), self.random.choice([0, 0, 5, 24, 100, 300, 700, 2500, 5000])
        use = self.random.choice(["pad[0] = 1;", "touch(pad);", "pad[zero] = 1;"])
        pad = f"volatile char pad[{size}]; {use}" if size else ""
        linkage = self.random.choice(["static KEEP", "KEEP", "static"])
        self.text.append(f"{linkage} int {name}({signature}) {{ {pad} {body} return {result}; }}")
        return name

    def direct(self, callees):
        return f"sink = {callees[0]}(x);"

    def table(self, callees):
        name, count = self.name(), len(callees)
        self.text.append(f"static const Function {name}[] = {{{', '.join(callees)}}};")
        counter = self.random.choice(["int", "volatile int", "long"])
        use = self.random.choice(
            [
                f"sink = {name}[i](x);",
                f"sink = {name}[(unsigned)i % {count}](x);",
                f"{{ unsigned k = i + zero + 9; if (k - 9 < {count}) sink = {name}[k - 9](x); }}",
            ]
        )
        return f"for ({counter} i = zero; i < {count}; i++) {use}"

    def commands(self, callees):
        name = self.name()
        rows = "".join(f'{{"{callee}", {callee}, 3}}, ' for callee in callees)
        self.text.append(f"static const struct Command {name}[] = {{{rows}{{0}}}};")
        loop = f"for (const struct Command *c = {name}; c->name; c++) sink = c->run(x);"
        self.text.append(f"KEEP void run_{name}(int x) {{ {loop} }}")
        return f"run_{name}(x);"

    def driver(self, callees):
        name = self.name()
        self.text.append(f"static const struct Driver {name} = {{{callees[0]}, {callees[-1]}}};")
        self.text.append(
            f"KEEP int use_{name}(const struct Driver *d, int x) {{ return d->close(d->open(x)); }}"
        )
        return f"sink = use_{name}(&{name}, x);"

    def callback(self, callees):
        name = self.name()
        self.text.append(f"KEEP int {name}(Function f, int x) {{ return f(x) + sink; }}")
        self.text.append(f"KEEP int via_{name}(int x, Function f) {{ return {name}(f, x + 1); }}")
        return "".join(f"sink = via_{name}(x, {callee});" for callee in callees)

    def select(self, callees):
        return f"for (volatile int i = 0; i < 2; i++) sink = (i ? {callees[0]} : {callees[-1]})(x);"

    def switch(self, callees):
        first, count = self.random.choice([0, 3, 97]), self.random.randint(5, 12)
        actions = [f"return {callee}(x);" for callee in callees]
        actions += [f"sink = x * {case + 3}; zero *= {case}; break;" for case in range(count)]
        self.random.shuffle(actions)
        cases = " ".join(f"case {first + case}: {text}" for case, text in enumerate(actions))
        name = self.define("int x", f"switch (x) {{ {cases} }}")
        return f"for (volatile int i = 0; i <= {len(actions)}; i++) sink = {name}({first} + i);"

    def variadic(self, callees):
        walk = "va_list v; va_start(v, x); while (x--) sink += va_arg(v, int); va_end(v);"
        name = self.define("int x, ...", walk + self.direct(callees))
        count = self.random.randint(1, 11)
        return f"sink = {name}({count}{', x' * count});"

    def by_value(self, callees):
        name = self.define("int x, struct Big big", "x += big.words[zero];" + self.direct(callees))
        return f"{{ struct Big big; big.words[zero] = x; sink = {name}(x, big); }}"

    def layer(self, below):
        kinds = [self.direct, self.table, self.commands, self.driver, self.callback, self.select]
        kinds += [self.switch, self.switch, self.variadic, self.by_value]
        for _ in range(3):
            callees = self.random.sample(below, self.random.randint(2, 3))
            body = self.random.choice(kinds)(callees)
            tail = self.random.choice([f"{self.random.choice(below)}(x)", "x + sink"])
            yield self.define("int x", body, tail)

    def program(self, with_hook):
        layer = [self.define("int x", body) for body in ("", "sink = x;", "sink = x * sink;")]
        for _ in range(self.random.randint(2, 3)):
            layer = list(self.layer(layer))
        body = "".join(f"sink = {name}(1);" for name in layer)
        if with_hook:
            body += f"hook = {layer[0]}; sink = hook(2); sink = wide / (sink | 3);"
        return "\n".join([*self.text, f"void start(void) {{ {body} finish(); }}\n"])


@cache
def libgcc(target):
    return run(*TARGETS[target].gcc, "-print-libgcc-file-name").stdout.strip()


def build(target, source, *flags, compiler="gcc", suffix=".c", link=(), lld=False):
    """Compile and link a program that begins at `start`, and return its path."""
    tools = TARGETS[target]
    Path(f"program{suffix}").write_text(source)
    driver = tools.gcc if compiler == "gcc" else ["clang-22", *tools.clang]
    common = ["-ffreestanding", "-fno-stack-protector", "-w", "-c", "-o", "program.o"]
    run(*driver, *common, *flags, f"program{suffix}")
    linker = ["ld.lld-22"] if lld else tools.linker
    run(*linker, "-e", "start", *link, "program.o", libgcc(target), "-o", "program.elf")
    return Path("program.elf")


def build_random(target, seed):
    """Return a program's path, and whether its run is sure to take the deepest chain."""
    generator = Generator(f"{target} {seed}")
    compiler, level = ["gcc", "clang"][seed % 2], LEVELS[seed // 2 % len(LEVELS)]
    flags = [option for option in OPTIONS if generator.random.random() < 0.3]
    if target.startswith("riscv") and generator.random.random() < 0.3:
        flags.append("-msave-restore")
    if target in ("aarch64", "x86-64") and generator.random.random() < 0.3:
        flags.append("-fstack-clash-protection")
    if target.startswith("riscv"):  # GNU ld's own script puts small constants in writable memory.
        flags.append("-msmall-data-limit=0")
    if compiler == "clang" and level == "-Os" and generator.random.random() < 0.5:
        level = "-Oz"  # This outlines code.
    with_hook, lld = seed % 7 == 6, generator.random.random() < 0.5
    # GNU ld 2.40 does not know the attributes of clang 22's RISC-V objects.
    lld |= compiler == "clang" and target.startswith("riscv")
    source = generator.program(with_hook)
    return build(target, source, level, *flags, compiler=compiler, lld=lld), not with_hook
