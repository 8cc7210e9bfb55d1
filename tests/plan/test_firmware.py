"""Kernels linked from a plan, and run under an emulator that knows what was placed."""

import functools
import json
import re
import struct
import tomllib
from pathlib import Path

import pytest
import unicorn
from linking import Elf, compile_, drive, ld, write
from support import run
from unicorn import arm_const, riscv_const

import fitlink
from fitlink import LinkError

COUNT = 64
KERNEL = """
#define COUNT 64
extern int left[COUNT], right[COUNT], sums[COUNT], scratch[COUNT];
extern char odd[3];
static const int weights[4] = {3, 5, 7, 11};
int bias = 1000;
__attribute__((section("tuning"))) int gain = 2;
int calls;

__attribute__((noinline)) static int dot(int shift) {
    volatile int products[COUNT];
    int total = 0;
    for (int i = 0; i < COUNT; i++) products[i] = left[i] * right[(i + shift) % COUNT];
    for (int i = 0; i < COUNT; i++) total += products[i] * weights[i % 4];
    return total + calls++;
}

void kernel(void) {
    volatile int partial[COUNT];
    for (int i = 0; i < COUNT; i++) scratch[i] = dot(i);
    for (int i = 0; i < COUNT; i++) partial[i] = scratch[i] * gain + bias;
    for (int i = 0; i < COUNT; i++) sums[i] = partial[i] + odd[i % 3];
}
"""
START_UP = """
extern int __data_load[], __data_start[], __data_end[], __bss_start[], __bss_end[], __stack_high[];
void kernel(void);
__attribute__((noinline)) void halt(void) { for (;;) __asm__ volatile(""); }
void Reset_Handler(void) {
    for (volatile int *from = __data_load, *to = __data_start; to < __data_end;) *to++ = *from++;
    for (volatile int *to = __bss_start; to < __bss_end;) *to++ = 0;
    kernel();
    halt();
}
#ifdef __arm__
__attribute__((section(".isr_vector"), used)) void *const vectors[] = {__stack_high, Reset_Handler};
#else
__asm__(".section .text.last\\n.globl _start\\n.type _start, @function\\n_start:\\n"
        ".option push\\n.option norelax\\nla gp, __global_pointer$\\n.option pop\\n"
        "la sp, __stack_high\\nj Reset_Handler\\n.size _start, . - _start");
#endif
"""
MEMORIES = """
[memory.flash]
origin = 0x08000000
size = "16K"
holds = ["code"]
[memory.ram]
origin = 0x20000000
size = "4K"
banks = 4
"""
ONE_MEMORY = "[memory.ram]\norigin = 0x80000000\nsize = '8K'\nbanks = 4\n"
BUFFERS = """
[buffer.odd]
size = 3
[buffer.left]
size = 256
live = [0, 1]
apart_from = ["right", "stack"]
[buffer.right]
size = 256
live = [0, 1]
apart_from = ["stack"]
[buffer.scratch]
size = 256
live = [0, 2]
[buffer.sums]
size = 256
live = [1, 2]
"""
PLAN = MEMORIES + BUFFERS
SCRIPT = """
MEMORY { FLASH : ORIGIN = 0x08000000, LENGTH = 16K  RAM : ORIGIN = 0x20000000, LENGTH = 4K }
SECTIONS {
  .text : { KEEP(*(.isr_vector)) *(.text.last) *(.text* .*rodata*) . = ALIGN(4); } > FLASH
  .data : { __data_start = .; *(.*data* tuning) . = ALIGN(4); __data_end = .; } > RAM AT> FLASH
  __data_load = LOADADDR(.data);
  __global_pointer$ = __data_start + 0x800;
  .bss : { __bss_start = .; *(.bss* .sbss*) . = ALIGN(4); __bss_end = .; } > RAM
}
"""
RISCV = "riscv64-unknown-elf-gcc"
COMPILERS = {
    "cortex-m0": ("arm-none-eabi-gcc", "-mcpu=cortex-m0", "-mthumb"),
    "cortex-m4": ("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb"),
    "rv32": (RISCV, "-march=rv32imac", "-mabi=ilp32"),
    "rv64": (RISCV, "-march=rv64imac", "-mabi=lp64", "-mcmodel=medany"),
}


@functools.cache
def inputs(cpu, *sources):
    compiler, *flags = COMPILERS[cpu]
    objects = [
        compile_("part.c", source, "-O1", "-ffunction-sections", *flags, compiler=compiler)
        and Path("part.o").read_bytes()
        for source in sources or (KERNEL, START_UP)
    ]
    return [*objects, run(compiler, *flags, "-print-libgcc-file-name").stdout.strip()]


def link(cpu, plan, *args, sources=(), **options):
    return fitlink.link(inputs(cpu, *sources), plan=tomllib.loads(plan), args=args, **options)


class FaultError(Exception):
    pass


class Board:
    """Memory starts as garbage, with the image's bytes at their load addresses."""

    def __init__(self, cpu, image, sizes):
        self.elf = elf = Elf(image)
        if cpu.startswith("cortex"):
            mode = unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS
            self.core, self.sp = unicorn.Uc(unicorn.UC_ARCH_ARM, mode), arm_const.UC_ARM_REG_SP
        else:
            mode = unicorn.UC_MODE_RISCV32 if cpu == "rv32" else unicorn.UC_MODE_RISCV64
            self.core, self.sp = (
                unicorn.Uc(unicorn.UC_ARCH_RISCV, mode),
                riscv_const.UC_RISCV_REG_SP,
            )
        for origin in 0x08000000, 0x20000000, 0x80000000:
            self.core.mem_map(origin, 1 << 17)
            self.core.mem_write(origin, b"\xa5" * (1 << 17))
        self.stack = range(elf.address("__stack_low"), elf.address("__stack_high"))
        self.lowest = self.stack.stop
        self.placed = [self.stack, *(range(a := elf.address(n), a + s) for n, s in sizes.items())]
        pad = elf.file.elfclass // 8 - 1  # Start-up code works in whole words.
        for name, section in elf.sections.items():
            if section["sh_flags"] & 2 and not name.startswith(".plan."):
                self.placed.append(
                    range(a := section["sh_addr"], a + section["sh_size"] + pad & ~pad)
                )
        for segment in elf.segments_of("PT_LOAD"):
            self.core.mem_write(start := segment["p_paddr"], segment.data())
            self.placed.append(range(start, start + segment["p_filesz"] + pad & ~pad))
        self.core.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, self.access)

    def access(self, core, kind, address, size, value, _):
        if address % size or not any(
            address in r and address + size <= r.stop for r in self.placed
        ):
            raise FaultError(hex(address))
        if 0 < core.reg_read(self.sp) < self.stack.start:
            raise FaultError("the stack overflowed")
        self.lowest = min(self.lowest, address) if address in self.stack else self.lowest

    def run(self):
        """Start as the processor does, from the first address of the code."""
        start = min(each["sh_addr"] for each in self.elf.sections.values() if each["sh_flags"] & 4)
        if self.sp == arm_const.UC_ARM_REG_SP:
            top, start = struct.unpack("<II", self.core.mem_read(start, 8))
            self.core.reg_write(self.sp, top)
        self.core.emu_start(start, self.elf.address("halt") & ~1, count=2_000_000)


def compute(cpu, image):
    """Run the kernel, check its result, and return the board."""
    sizes = {name: each["size"] for name, each in tomllib.loads(BUFFERS)["buffer"].items()}
    board = Board(cpu, image, sizes)
    left, right = [n * n % 23 - 9 for n in range(COUNT)], [n % 17 for n in range(COUNT)]
    for name, values in ("left", left), ("right", right):
        board.core.mem_write(board.elf.address(name), struct.pack(f"<{COUNT}i", *values))
    board.core.mem_write(board.elf.address("odd"), b"\1\2\3")
    board.run()
    dots = [
        sum(left[i] * right[(i + n) % COUNT] * (3, 5, 7, 11)[i % 4] for i in range(COUNT)) + n
        for n in range(COUNT)
    ]
    sums = struct.unpack(f"<{COUNT}i", board.core.mem_read(board.elf.address("sums"), 4 * COUNT))
    assert list(sums) == [2 * dot + 1001 + n % 3 for n, dot in enumerate(dots)]
    return board


@pytest.mark.parametrize("cpu", COMPILERS)
@pytest.mark.parametrize("script", [None, SCRIPT.encode()], ids=["plan", "script"])
def test_kernel_runs_on_its_measured_stack(cpu, script):
    linked = link(cpu, PLAN, script=script, gc_sections=True)
    board = compute(cpu, linked.image)
    assert len(board.stack) >= 8 * COUNT
    assert board.lowest - board.stack.start < 32
    assert (linked.placement.conflicts, linked.warnings) == (0, [])
    assert len({(board.elf.address(name) >> 10) for name in ("left", "right", "__stack_low")}) == 3
    assert (linked.symbols["left"].size, linked.sections[".plan.stack"].size) == (
        256,
        len(board.stack),
    )


@pytest.mark.parametrize("cpu", ["cortex-m4", "rv32"])
def test_a_stated_stack_that_is_too_small(cpu):
    plan = PLAN + "[stack]\nsize = 400"
    with pytest.raises(LinkError, match=r"stack\.size is 400"):
        link(cpu, plan)
    with pytest.raises(FaultError):
        compute(cpu, link(cpu, plan, "--no-stack-check").image)


@pytest.mark.parametrize(
    "plan",
    [
        ONE_MEMORY + BUFFERS,
        ONE_MEMORY + BUFFERS + "[stack]\nfill = true",
        "[memory.ram]\norigin = 0x80000000\n" + re.sub("apart_from.*", "", BUFFERS),
        PLAN + "[buffer.pin]\nsize = 8\naddress = 0x20000000\napart_from = ['.data']",
        PLAN + "[buffer.room]\nsize = 64\nsection = '.data'\nbanks = [3]",
        PLAN + "[buffer.room]\nsize = 64\nsection = '.bss'\n[stack]\nbanks = [0]",
    ],
    ids=["one memory", "filled", "no size", "pin at the origin", "room for data", "room for bss"],
)
def test_other_arrangements(plan):
    linked = link("rv32", plan)
    compute("rv32", linked.image)
    assert linked.placement.conflicts == 0


def test_data_that_nothing_copies_is_loaded_in_place():
    start_up = re.sub(r"for \(volatile int \*from.*", "", START_UP)
    linked = link("cortex-m4", PLAN, sources=(KERNEL, start_up))
    compute("cortex-m4", linked.image)


def test_data_that_is_all_orphans_is_copied():
    kernel = KERNEL.replace("int bias", '__attribute__((section("more"), aligned(64))) int bias')
    compute("cortex-m4", link("cortex-m4", PLAN, sources=(kernel, START_UP)).image)


def test_what_does_not_fit_is_counted_with_the_stack():
    linked = link("cortex-m4", PLAN)
    used = 3 + 3 * 256 + 12 + linked.sections[".plan.stack"].size
    with pytest.raises(LinkError) as failure:
        link("cortex-m4", PLAN + "[buffer.large]\nsize = 4000")
    (found,) = failure.value.diagnostics
    assert (found.code, found.facts["missing"]) == ("does-not-fit", used + 4000 - 4096)
    with pytest.raises(LinkError, match=r"\.text overflows flash by"):
        link("cortex-m4", PLAN.replace('"16K"', "64"))


@pytest.mark.parametrize(
    ("plan", "args", "message"),
    [
        (PLAN + "[buffer.calls]\nsize = 4", [], "calls is defined by the plan, and also by <input"),
        (PLAN, ["--defsym=left=0"], "buffer.left: left is defined by the plan, and also by"),
        (PLAN.replace('holds = ["code"]', ""), [], "flash and ram could each hold code"),
        (PLAN.replace("0x20000000", "0x08001000"), [], "its addresses overlap those of flash"),
        (PLAN.replace("0x20000000", "0x120000000"), [], "past the processor's addresses"),
        (PLAN.replace('["stack"]', '[".dat"]'), [], "did you mean .data?"),
        (PLAN + "[buffer.r]\nsize = 4\nsection = '.data'", [], ".data takes 12 bytes: 8 bytes"),
        (PLAN, ["-Tbss=0x20000800"], "no option can set the address of .bss"),
        (PLAN, ["-Ttext=0x08004000"], "-Ttext=0x8004000 is outside flash"),
        (PLAN, ["--core=ram"], "ram is not a tile with a core"),
        (BUFFERS, [], "buffer.left: no memory holds buffers"),
    ],
)
def test_mistakes(plan, args, message):
    with pytest.raises(LinkError, match=re.escape(message)):
        link("cortex-m4", plan, *args)


def test_the_stack_is_measured_from_a_named_entry():
    with pytest.raises(LinkError, match="name it with -e"):
        link("rv32", PLAN + "[stack]", sources=(KERNEL,))
    for plan, args in (PLAN + "[stack]", ["-ekernel"]), (PLAN + "[stack]\nentries='kernel'", []):
        linked = link("rv32", plan, *args, sources=(KERNEL,), gc_sections=True)
        assert linked.symbols["kernel"].address == linked.elf.entry == 0x08000000
        assert linked.sections[".plan.stack"].size >= 8 * COUNT


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        ("{__stack_high,", "{(void *)0x20001000,", "stack-unused"),
        (".isr_vector", ".rodata.vectors", "vectors-not-first"),
    ],
)
def test_start_up_code_that_cannot_work(before, after, code):
    linked = link("cortex-m4", PLAN + "[stack]", sources=(KERNEL, START_UP.replace(before, after)))
    assert [each.code for each in linked.warnings] == [code]


def test_a_section_with_a_room_is_loaded_in_place():
    linked = link("cortex-m4", PLAN + "[buffer.fast]\nsize = 400\nsection = '.text.dot'")
    assert linked.symbols["dot"].address & ~1 == linked.placement.addresses["fast"]
    assert [each.code for each in linked.warnings] == ["not-copied"]
    compute("cortex-m4", linked.image)


def test_a_size_that_swings_with_an_address_settles():
    script = SCRIPT.replace("__bss_end = .;", "__bss_end = .; . += next & 4 ? 4 : 0;").encode()
    plan = MEMORIES + "[buffer.next]\nsize = 4"
    linked = link("cortex-m4", plan, script=script, sources=("int a = 1, b, c, d, e;",))
    assert (linked.symbols["next"].address, linked.sections[".bss"].size) == (0x20000018, 16)


def test_a_heap_that_would_run_into_the_buffers():
    heap = "extern char end[]; void *_sbrk(int size) { return end; }"
    script = SCRIPT.replace("__bss_end = .;", "__bss_end = .; end = .;").encode()
    sources = KERNEL, START_UP, heap
    assert not link("cortex-m4", PLAN, sources=sources).warnings
    (found,) = link("cortex-m4", PLAN, sources=sources, script=script).warnings
    assert found.code == "heap-collision"


def test_c_library_through_the_compiler_with_a_report():
    """picolibc's own start-up code, with its constructors, thread-local errno and heap."""
    source = """
        #include <errno.h>
        #include <stdlib.h>
        extern int sums[2];
        static int early;
        __attribute__((constructor)) static void prepare(void) { early = 40; }
        __attribute__((noinline)) void halt(void) { for (;;) __asm__ volatile(""); }
        int main(void) {
            sums[0] = strtol("99999999999999999999", 0, 10) > 0 && errno == ERANGE ? early + 2 : 0;
            sums[1] = (int)malloc(100);
            halt();
        }"""
    compiler, *flags = COMPILERS["rv32"]
    flags.append("--specs=picolibc.specs")
    program = compile_("main.c", source, "-O1", *flags, compiler=compiler)
    plan = write("plan.toml", MEMORIES + "[buffer.sums]\nsize = 8")
    options = f"-Wl,--plan={plan},--report=report.json,--print-memory-usage"
    result = drive(program, *flags, options, "-T", write("empty.ld", ""), compiler=compiler)
    assert re.search(r"flash: .*\n +ram: ", result.stdout)

    elf = Elf()
    heap = elf.address("__heap_end") - elf.address("__heap_start")
    board = Board("rv32", Path("out").read_bytes(), {"sums": 8, "__heap_start": heap})
    board.run()
    answer, pointer = struct.unpack("<ii", board.core.mem_read(elf.address("sums"), 8))
    assert answer == 42
    assert 0 < pointer - elf.address("__heap_start") < heap

    report = json.loads(Path("report.json").read_text())
    assert report["placement"]["addresses"]["sums"] == elf.address("sums")
    banks = [bank for bank in report["banks"] if bank["memory"] == "ram"]
    assert sum(bank["used"] for bank in banks) + heap in range(4096 - 32, 4097)
    assert "sums" in banks[elf.address("sums") >> 10 & 3]["items"]


def test_the_page_of_a_link_shows_the_banks():
    files = [write(f"{number}.o", data) for number, data in enumerate(inputs("cortex-m4")[:2])]
    ld(*files, f"--plan={write('plan.toml', PLAN)}", "--report=report.html", "-o", "out")
    assert "0 bank conflicts; proved optimal" in Path("report.html").read_text()
