"""Random firmware, whole: vector tables, handlers, callbacks, a script and sometimes a plan.

Each sets itself up, calls `ready`, takes every chain of calls, and ends in `finish`.
"""

import random
from pathlib import Path
from typing import NamedTuple

from linking import linker_folder, write
from support import run

import fitlink
from stack.interrupts import PRIORITIES, RAM, REMAP, VTOR, depth_with_interrupts

PRELUDE = f"""
#define KEEP __attribute__((noinline, used))
#define IN(name) __attribute__((section(name), used))
#define REG(address) (*(volatile unsigned *)(address))
#define VTOR REG({VTOR})
typedef void (*Function)(void);
extern char stack_top[];
void reset(void);
volatile int sink, zero;
KEEP void ready(void) {{ sink = 77; }}
KEEP void finish(void) {{ for (;;) sink = 0; }}
KEEP void copy(volatile void *to, const void *from, int size) {{
  while (size--) ((volatile char *)to)[size] = ((const char *)from)[size];
}}
"""
SCRIPT = """
MEMORY {{ FLASH : ORIGIN = {flash}, LENGTH = 64K  RAM : ORIGIN = {ram}, LENGTH = 1M }}
ENTRY({entry})
SECTIONS {{
  {vectors}
  .text : {{ *(.text*) *(.rodata* .srodata*) }} >FLASH
  .data : {{ KEEP(*(.remapped)) *(.data* .sdata*) }} >RAM AT>FLASH
  .bss (NOLOAD) : {{ *(.bss* .sbss*) . += 512K; }} >RAM
  .stack (NOLOAD) : ALIGN(16) {{ . += __stack_needed; stack_top = .; }} >RAM
}}
"""
CORES = {
    "m0": ["arm-none-eabi-gcc", "-mcpu=cortex-m0"],
    "m3": ["arm-none-eabi-gcc", "-mcpu=cortex-m3"],
    "m4": ["arm-none-eabi-gcc", "-mcpu=cortex-m4"],
    "rv32": ["riscv64-unknown-elf-gcc", "-march=rv32imac_zicsr", "-mabi=ilp32"],
}
CORE_VECTORS, VECTORS = 16, 24
TRAP_DEPTH = 3


def either(name):
    """A pattern, since the compiler may have folded the function away."""
    return f"{name}*"


class Firmware:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.core = self.random.choice(list(CORES))
        self.text, self.setup, self.count = [PRELUDE], [], 0
        self.bodies, self.callees, self.facts = {}, {}, {}
        self.plan = {"calls": {}, "priorities": {}, "recursion": {}}
        self.layout = ".boot : { KEEP(*(.first)) KEEP(*(.second)) KEEP(*(.third)) } >FLASH"
        self.layers = [[self.function("") for _ in range(4)]]
        for _ in range(self.random.randint(1, 2)):
            self.layers.append([self.function(self.call(self.layers[-1])) for _ in range(3)])
        self.traps() if self.core == "rv32" else self.vectors()
        body = self.bodies["reset"] = self.call(self.layers[-1])
        self.text.append(
            f"KEEP void reset(void) {{ {' '.join(self.setup)} ready(); {body} finish(); }}"
        )

    def name(self):
        self.count += 1
        return f"n{self.count}_"

    def chance(self, odds):
        return self.random.random() < odds

    def function(self, body, attributes="__attribute__((noinline))"):
        name, size = self.name(), self.random.choice([1, 24, 100, 300, 700, 1500])
        linkage = self.random.choice(["static", ""])
        code = f"volatile char pad[{size}]; pad[0] = 1; {body} pad[0] = 2;"
        self.bodies[name] = body
        self.text.append(f"{linkage} {attributes} void {name}(void) {{ {code} }}")
        return name

    # Ways to call two functions. Each adds its declarations, and returns the statement.

    def call(self, layer):
        ways = [self.direct, self.table, self.packed, self.variable, self.registered]
        ways += [self.listed, self.copied, self.stale_fact]
        callees = self.random.sample(layer, 2)
        statement = self.random.choice(ways)(self.name(), *callees)
        self.callees[statement] = callees
        return statement

    def answers(self):
        """What its author would put in `[stack.calls]`, if asked."""
        return self.facts | {
            either(name): [*map(either, callees)]
            for statement, callees in self.callees.items()
            for name, body in self.bodies.items()
            if statement in body
        }

    def direct(self, name, one, other):
        return f"{one}(); {other}();"

    def table(self, name, one, other):
        place = self.random.choice(["const", "", 'IN(".third") const'])  # Just after the vectors.
        self.text.append(f"{place} Function {name}[] = {{{one}, {other}}};")
        return f"for (int i = zero; i < 2; i++) {name}[i]();"

    def packed(self, name, one, other):
        const, width = self.random.choice(["const", ""]), self.random.randint(1, 3)
        rows = ", ".join(f"{{{{1}}, {each}}}" for each in (one, other, one, one))
        row = f"struct __attribute__((packed)) {{ char key[{width}]; Function run; }}"
        self.text.append(f"{const} {row} {name}[] = {{{rows}}};")
        return f"for (int i = zero; i < 2; i++) {name}[i].run();"

    def variable(self, name, one, other):
        self.text.append(f"Function volatile {name} = {one};")
        return f"{name} = {one}; {name}(); {name} = {other}; {name}();"

    def registered(self, name, one, other):
        self.text.append(f"""struct {{ int count; Function run[2]; }} {name};
            KEEP void {name}_add(Function f) {{ {name}.run[{name}.count++] = f; }}""")
        self.setup.append(f"{name}_add({one}); {name}_add({other});")
        return f"for (int i = 0; i < {name}.count; i++) {name}.run[i]();"

    def listed(self, name, one, other):
        self.text.append(f"""struct {name} {{ struct {name} *next; Function run; }}
            *{name}, {name}_a = {{0, {one}}}, {name}_b;
            KEEP void {name}_add(struct {name} *n) {{ n->next = {name}; {name} = n; }}""")
        self.setup.append(f"{name}_add(&{name}_a); {name}_b.run = {other}; {name}_add(&{name}_b);")
        return f"for (struct {name} *n = {name}; n; n = n->next) n->run();"

    def copied(self, name, one, other):
        self.text.append(f"Function {name}[2]; const Function {name}_a[] = {{{one}, {other}}};")
        self.setup.append(f"copy({name}, {name}_a, sizeof {name});")
        return f"{name}[zero](); {name}[zero + 1]();"

    def stale_fact(self, name, one, _):
        """The plan was written before the second callback was."""
        self.text.append(f"""Function volatile {name};
            KEEP void {name}_run(void) {{ {name}(); sink = {self.count}; }}""")
        self.plan["calls"][f"{name}_run*"] = [either(one)] if self.chance(0.7) else ["<any>"]
        self.facts[f"{name}_run*"] = [either(one)]
        return f"{name} = {one}; {name}_run(); {name} = {self.function('')}; {name}_run();"

    # Cortex-M

    def handlers(self, count):
        """Some are new, some are an earlier one again, and some are its twin, to be folded."""
        found = []
        while len(found) < count:
            if found and self.chance(0.25):
                found.append(self.random.choice(found))
            elif self.chance(0.3):
                callee = self.random.choice(self.layers[-1])
                found += (twins := [self.name(), self.name()])
                self.text += [f"void {twin}(void) {{ {callee}(); }}" for twin in twins]
            else:
                found.append(self.function(self.call(self.random.choice(self.layers))))
        return found[:count]

    def vectors(self):
        numbers = self.random.sample([2, 11, 14, 15, *range(CORE_VECTORS, VECTORS)], 6)
        handlers = dict(zip(numbers, self.handlers(len(numbers)), strict=True))
        later = {n: handlers.pop(n) for n in numbers[: self.random.choice([0, 0, 1, 3])]}
        words = ["stack_top", "reset", *(handlers.get(n, "0") for n in range(2, VECTORS))]
        self.lay_out(words)
        if later:
            self.install(words, later)
        elif self.chance(0.5):
            self.prioritize(handlers)

    def lay_out(self, words):
        core, chip = ", ".join(words[:CORE_VECTORS]), ", ".join(words[CORE_VECTORS:])
        shape = self.random.choice(["one", "two", "two sections", "record", "script"])
        first, second, third = (f"KEEP(*(.{name}))" for name in ("first", "second", "third"))
        if shape == "one":
            self.text.append(f'IN(".first") void *const boot[] = {{{core}, {chip}}};')
        elif shape == "record":
            fields = f"void *core[{CORE_VECTORS}]; Function chip[{VECTORS - CORE_VECTORS}];"
            self.text.append(f'IN(".first") const struct {{ {fields} }} boot = {{{core}, {chip}}};')
        else:
            if shape == "script":  # As cortex-m-rt has it, the script writes the first word.
                core = core.partition(",")[2]
                self.layout = self.layout.replace("{", "{ LONG(stack_top)")
            elif shape == "two sections":
                self.layout = f".boot : {{ {first} }} >FLASH .chip : {{ {second} {third} }} >FLASH"
            self.text.append(f'IN(".first") void *const boot[] = {{{core}}};')
            self.text.append(f'IN(".second") void *const chip[] = {{{chip}}};')

    def install(self, words, later):
        way = self.random.choice(["store", "set", "constant", "variable", "remap"])
        if way in ("constant", "variable"):
            rows = ", ".join(later.get(n, word) for n, word in enumerate(words))
            const = "const" if way == "constant" else ""
            self.text.append(f"__attribute__((aligned(128))) void *{const} moved[] = {{{rows}}};")
            self.setup.append("VTOR = (unsigned)moved;")
            return
        self.text.append(f"""IN(".remapped") void *volatile moved[{VECTORS}];
            KEEP void set_vector(int n, Function f) {{ ((Function *)VTOR)[n] = f; }}""")
        self.setup.append(f"copy(moved, (void *)(FLASH + zero), {4 * VECTORS});")
        # A Cortex-M0 has no VTOR, so its chip may put RAM at address 0.
        self.setup.append(f"REG({REMAP}) = 3;" if way == "remap" else "VTOR = (unsigned)moved;")
        if way == "remap":
            self.text[-1] = self.text[-1].partition("\n")[0]
        form = "set_vector({}, {});" if way == "set" else "moved[{}] = {};"
        self.setup += [form.format(*each) for each in later.items()]

    def prioritize(self, handlers):
        for number, name in handlers.items():
            if number > 3:
                priority = self.random.randint(1, 3)
                self.setup.append(f"*(volatile char *){PRIORITIES + number} = {priority};")
                is_shared = list(handlers.values()).count(name) > 1
                key = f"<vector {number}>" if is_shared or self.chance(0.3) else either(name)
                if self.chance(0.8):
                    self.plan["priorities"][key] = priority

    # RISC-V

    def traps(self):
        enable = self.random.choice(
            [
                "",
                "",
                '__asm volatile("csrsi mstatus, 8");',
                '__asm volatile("csrs mstatus, %0" : : "r"(8));',
                '__asm volatile("csrw mstatus, %0" : : "r"(status | 8));',
            ]
        )
        if enable and self.chance(0.3):
            self.text.append(f"KEEP void enable(unsigned status) {{ {enable} }}")
            enable = "enable(status);"
        save = 'unsigned status; __asm volatile("csrr %0, mstatus" : "=r"(status));'
        restore = '__asm volatile("csrw mstatus, %0" : : "r"(status));'
        traps = [
            self.function(
                f"{save} {enable} {self.call(self.layers[-1])} {restore}",
                "__attribute__((interrupt, used, aligned(4)))",
            )
            for _ in range(self.random.randint(1, 2))
        ]
        if enable and self.chance(0.8):
            self.plan["recursion"] = dict.fromkeys(traps, TRAP_DEPTH)
        jumps = "".join(f"j {traps[n % len(traps)]};" for n in range(2))
        self.text.append(f"""IN(".first") __attribute__((naked)) void start(void) {{
            __asm("la sp, stack_top; call reset"); }}
            IN(".second") __attribute__((naked, aligned(64))) void jumps(void) {{
            __asm(".option push; .option norvc; {jumps} .option pop"); }}""")
        vector = "(char *)jumps + 1" if len(traps) > 1 else traps[0]
        self.setup.append(f'__asm volatile("csrw mtvec, %0; csrsi mstatus, 8" : : "r"({vector}));')


class Outcome(NamedTuple):
    used: int
    reserved: int
    scanned: int | None  # The bound from the linked file alone.
    needed_answers: bool


def link(compiler, options, plan):
    """Link to firmware.elf, and say whether the stack had a bound."""
    tables = (
        f"[stack.{table}]\n" + "".join(f'"{key}" = {value!r}\n' for key, value in rows.items())
        for table, rows in plan.items()
    )
    options = [*options, f"--plan={write('plan.toml', ''.join(tables))}"]
    if "-flto" in compiler:
        driver = [*compiler, f"-B{linker_folder()}", "-nostdlib", "-Tfirmware.ld", "firmware.o"]
        result = run(*driver, f"-Wl,{','.join(options)}", "-o", "firmware.elf", status=None)
        failure = result.stderr if result.returncode else ""
    else:
        try:
            linked = fitlink.link(["firmware.o"], script="firmware.ld", args=options)
            failure = ""
            Path("firmware.elf").write_bytes(linked.image)
        except fitlink.LinkError as error:
            failure = str(error)
    assert not failure or "the stack has no bound" in failure, failure
    return not failure


def try_firmware(seed):
    """None if the link asks for a fact that the firmware's author does not give."""
    firmware = Firmware(seed)
    choose, is_riscv = firmware.random.choice, firmware.core == "rv32"
    flash, entry = choose([0, 0x800_0000]), "start" if is_riscv else "reset"
    write("firmware.ld", SCRIPT.format(flash=flash, ram=RAM, entry=entry, vectors=firmware.layout))
    compiler = [*CORES[firmware.core], choose(["-O0", "-O1", "-O2", "-Os"]), "-w", "-ffreestanding"]
    compiler += ["-ffunction-sections", *choose([[], ["-fdata-sections"], ["-g"]])]
    compiler += ["-flto"] if firmware.chance(0.1) and not is_riscv else []
    run(*compiler, f"-DFLASH={flash}", "-c", write("firmware.c", "\n".join(firmware.text)))
    options = [*choose([[], ["--icf=all"]]), *choose([[], ["--gc-sections"]])]
    if needed_answers := not link(compiler, options, firmware.plan):
        firmware.plan["calls"] |= firmware.answers()
        if not link(compiler, options, firmware.plan):
            return None
    used, reserved = depth_with_interrupts("firmware.elf", VECTORS, TRAP_DEPTH)
    scanned = fitlink.measure_stack("firmware.elf", plan="plan.toml").total
    return Outcome(used, reserved, scanned, needed_answers)
