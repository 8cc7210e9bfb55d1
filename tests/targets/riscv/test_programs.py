"""Compiled programs, linked through the compiler driver and run under qemu."""

import subprocess

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run
from targets.riscv.tools import GCC, assemble, mnemonics

LINUX_GCC, LINUX_GXX = "riscv64-linux-gnu-gcc-12", "riscv64-linux-gnu-g++-12"
CLANG = ["--target=riscv64-linux-gnu"]
QEMU = ["qemu-riscv64", "-L", "/usr/riscv64-linux-gnu", "-E", "LD_LIBRARY_PATH=."]

FIRMWARE = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
static _Thread_local int local = 7;
int small = 3, large[2000];
extern void absent(void) __attribute__((weak));
__attribute__((noinline)) int pick(int n) {
    switch (n) { case 0: return small; case 1: return local++; case 2: return rand() >= 0;
    case 3: return ++large[1999]; case 4: return (int)sqrt(small * 27); default: return 0; }
}
int main(void) {
    if (absent) absent();
    for (int n = 0; n < 5; n++) printf("%d ", pick(n));
    exit(0);
}
"""
MEMORY = "__flash = 0x80000000; __flash_size = 256K; __ram = 0x80200000; __ram_size = 64K;"


def footprint(path):
    """Flash and RAM, as the program headers give them."""
    loads = [segment for segment in Elf(path).segments_of("PT_LOAD") if segment["p_memsz"]]
    flash = max(each["p_paddr"] + each["p_filesz"] for each in loads if each["p_filesz"])
    return flash, max(each["p_vaddr"] + each["p_memsz"] for each in loads)


@pytest.mark.parametrize(
    ("bits", "flags"),
    [
        (32, "-march=rv32imac -mabi=ilp32 -Os -msave-restore"),
        (32, "-march=rv32e -mabi=ilp32e -O0"),
        (32, "-march=rv32imafc -mabi=ilp32f -O2 -mcmodel=medany -mexplicit-relocs"),
        (64, "-march=rv64imafdc -mabi=lp64d -O2 -mcmodel=medany -falign-functions=16"),
    ],
)
def test_firmware_boots_and_is_no_larger_than_gnu_lds(bits, flags):
    flags = [*flags.split(), "-g", "--specs=picolibc.specs", "--oslib=semihost", "--crt0=semihost"]
    objects = compile_("main.c", FIRMWARE, *flags, compiler=GCC)
    script = write("board.ld", f"{MEMORY}\nINCLUDE picolibc.ld")
    drive(*flags, objects, "-lm", "-T", script, compiler=GCC)
    run("llvm-objcopy-22", "-O", "binary", "out", "flash.bin")
    board = "-M virt -bios flash.bin -display none -monitor none -serial none -nic none"
    console = "-chardev stdio,id=c -semihosting-config enable=on,target=native,chardev=c"
    words = [f"qemu-system-riscv{bits}", *board.split(), *console.split()]
    assert run(*words, stdin=subprocess.DEVNULL, timeout=60).stdout == "3 7 1 1 9 "

    run(GCC, *flags, objects, "-lm", "-T", script, "-o", "peer")
    (flash, ram), (their_flash, their_ram) = footprint("out"), footprint("peer")
    assert flash <= their_flash
    assert ram <= their_ram


THROWER = """
extern "C" int printf(const char *, ...);
struct Guard { ~Guard() { printf("unwound "); } };
thread_local int depth = 40;
extern "C" int twice(int);
static int chosen(int n) { return 2 * n; }
extern "C" auto resolve() { return chosen; }
int twice(int) __attribute__((ifunc("resolve")));
__attribute__((noinline)) void fall(int n) {
    Guard guard; depth++; if (!n) throw depth; fall(n - 1);
}
int main() { try { fall(1); } catch (int n) { printf("%d", twice(n)); } }
"""


@pytest.mark.parametrize(
    ("compiler", "flags", "kind"),
    [
        (LINUX_GXX, ["-fno-pie"], "-static"),
        (LINUX_GXX, ["-fno-pie"], "-no-pie"),
        (LINUX_GXX, ["-fPIC"], "-pie"),
        ("clang++-22", [*CLANG, "-fPIC", "-mtls-dialect=desc"], "-static"),
        ("clang++-22", [*CLANG, "-fPIE", "-ffunction-sections"], "-pie"),
    ],
)
def test_linux_programs(compiler, flags, kind):
    objects = compile_("main.cc", THROWER, "-O2", *flags, compiler=compiler)
    drive(objects, kind, compiler=LINUX_GXX)
    assert run(*QEMU, "./out").stdout == "unwound unwound 84"
    assert Elf().segments_of("PT_GNU_RELRO")


LIBRARY = """
int counter = 5;
__thread int theirs = 10;
static __thread int own[1000] = {[999] = 20};
__attribute__((tls_model("initial-exec"))) __thread int fixed = 30;
int hook(void) { return 0; }
int (*pointer)(void) = hook;
int sum(void) { return counter + theirs + own[999]++ + fixed + hook(); }
"""
USER = """
int printf(const char *, ...), sum(void);
extern int counter, (*pointer)(void);
extern __thread int theirs;
int hook(void) { return 100; }
int main(void) { counter++; theirs++; printf("%d %d", sum(), pointer == hook); }
"""


@pytest.mark.parametrize(
    ("compiler", "flags", "kind"),
    [
        (LINUX_GCC, ["-fno-pie"], ["-no-pie"]),
        (LINUX_GCC, ["-fPIC"], ["-pie", "-Wl,-z,now"]),
        ("clang-22", [*CLANG, "-fPIC", "-mtls-dialect=desc"], ["-pie"]),
    ],
)
def test_shared_libraries(compiler, flags, kind):
    library = compile_("library.c", LIBRARY, "-O2", "-fPIC", compiler=LINUX_GCC)
    drive("-shared", library, compiler=LINUX_GCC, output="libsum.so")
    user = compile_("user.c", USER, "-O2", *flags, compiler=compiler)
    drive(user, *kind, "-L.", "-lsum", compiler=LINUX_GCC)
    assert run(*QEMU, "./out").stdout == "167 1"
    assert ("__global_pointer$" in Elf().dynamic_symbols) == ("-no-pie" in kind)


def test_a_library_keeps_its_descriptors():
    """Debian 12's glibc cannot load this, so it is compared with lld's."""
    source = "extern __thread int v; int get(void) { return v; }"
    flags = [*CLANG, "-O2", "-fPIC", "-mtls-dialect=desc"]
    objects = compile_("get.c", source, *flags, compiler="clang-22")
    ld("-shared", objects, "-o", "out")
    run("ld.lld-22", "-shared", objects, "-o", "peer")
    assert mnemonics(Elf()) == mnemonics(Elf("peer"))
    [row] = Elf().sections[".rela.dyn"].iter_relocations()
    assert row["r_info_type"] == 12


def test_vector_functions_are_bound_at_once():
    for directive, count in ((".variant_cc f", 1), ("", 0)):
        ld("-shared", assemble(f"{directive}\ncall f", 64), "-o", "out")
        assert run("readelf", "-d", "out").stdout.count("RISCV_VARIANT_CC") == count


def test_a_pointer_among_relaxed_code_is_relocated_where_it_lands():
    ld("-shared", "-znotext", assemble("f: call f\ncall f\nword: .8byte f", 64), "-o", "out")
    [row] = Elf().sections[".rela.dyn"].iter_relocations()
    assert row["r_offset"] == Elf().address("word") == Elf().address("f") + 8


def test_only_ifuncs_in_the_plt_leave_room_for_the_loader():
    source = ".type f, @gnu_indirect_function\nf: ret\ng: call f"
    ld("-shared", assemble(source, 64), "-o", "out")
    [row] = Elf().sections[".rela.plt"].iter_relocations()
    assert row["r_offset"] == Elf().sections[".got.plt"]["sh_addr"] + 16


STEPS = """
volatile int sink;
__attribute__((noinline)) void leaf(int n) { sink = n; }
void dropped(void) { leaf(0); leaf(1); }
int _start(int n) {
    for (int i = 0; i < n; i++) {
        int kept = sink * i;
        leaf(i);
        leaf(kept);
    }
    leaf(n);
    return sink;
}
"""


@pytest.mark.parametrize("compiler", [[GCC], ["clang-22", "--target=riscv64-unknown-elf"]])
@pytest.mark.parametrize("version", [4, 5])
def test_debug_information_and_unwind_tables_match_llds(compiler, version):
    flags = ["-O2", f"-gdwarf-{version}", "-fasynchronous-unwind-tables", *compiler[1:]]
    objects = compile_("steps.c", STEPS, *flags, compiler=compiler[0])
    script = """SECTIONS { .text 0x10000 : { *(.text*) } .eh_frame 0x20000 : { *(.eh_frame) }
        .bss 0x80000 : { *(.sbss* .bss*) } }"""
    arguments = [objects, "-T", write("a.ld", script)]
    ld(*arguments, "-o", "out")
    run("ld.lld-22", *arguments, "-o", "peer")
    assert Elf().sections[".text"].data() == Elf("peer").sections[".text"].data()
    assert Elf().sections[".text"].data_size < Elf(objects).sections[".text"].data_size

    def facts(path):
        text = run("llvm-dwarfdump-22", "--debug-info", "--debug-line", "--eh-frame", path).stdout
        return [line for line in text.splitlines()[1:] if line and "ZERO terminator" not in line]

    assert facts("out") == facts("peer")


def test_the_default_layout_puts_gp_among_the_small_data():
    source = "int small = 1, zero, big[4000]; int get(void) { return small + zero; }"
    objects = compile_("a.c", source, "-O2", "-march=rv32imac", "-mabi=ilp32", compiler=GCC)
    start = assemble(".globl _start\n_start: lla gp, __global_pointer$", name="start")
    ld(objects, start, "-o", "out")
    assert "lui" not in mnemonics(Elf())
