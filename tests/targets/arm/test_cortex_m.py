"""Cortex-M programs from gcc and clang, the unwind index and build attributes."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, compile_, drive, write
from support import run
from targets.arm.machines import assemble, boot, call, link, loaded, oracle, refusal

import fitlink

M4 = "cortex-m4"
GCC = "arm-none-eabi-gcc"
SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 512K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 64K }
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) } >FLASH
  .ARM.extab : { *(.ARM.extab*) } >FLASH
  .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } >FLASH
  .init_array : { __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .; } >FLASH
  .fini_array : { KEEP(*(.fini_array*)) } >FLASH
  .tdata : { *(.tdata*) } >FLASH
  .got : { *(.got.plt .got) } >FLASH
  .ram : { *(.ram) } >RAM
  .data : { *(.data*) } >RAM
  .bss : { __bss_start__ = .; *(.bss*) . = ALIGN(4); __bss_end__ = .; } >RAM
  end = .; __end__ = .;
}
"""
PROGRAM = r"""
int counter = 3, zeros[9];
extern int other(int);
extern void missing(void) __attribute__((weak));
static const char *const names[] = {"one", "three", "seventeen"};
__attribute__((section(".ram"), noinline)) int in_ram(int n) { return other(n + counter); }
int (*volatile pointer)(int) = in_ram;
int _start(void) {
    if (missing) missing();
    zeros[counter] = names[counter - 1][8];
    return pointer(1) + in_ram(2) + zeros[3];
}
"""
OTHER = "extern int counter; int other(int n) { return n * counter; }"


def memory(elf):
    """The bytes of flash and RAM that a program takes."""
    ends = [each["sh_addr"] + each["sh_size"] for each in loaded(elf)]
    return max(end for end in ends if end < 0x20000000), max(ends) - 0x20000000


def build(compiler, core, name, source, *flags):
    flags = [f"-mcpu={core}", "-O2", "-mfloat-abi=soft", "-fshort-enums", *flags]
    flags += ["--target=arm-none-eabi"] * (compiler != GCC)
    return compile_(name, source, *flags, compiler=compiler)


@pytest.mark.parametrize(
    ("compiler", "core", "flags"),
    [
        (GCC, "cortex-m0", "-ffunction-sections"),
        (GCC, "cortex-m0", "-mpure-code"),
        (GCC, "cortex-m3", "-fPIC"),
        (GCC, "cortex-m4", "-fPIC -mno-pic-data-is-text-relative -mno-single-pic-base"),
        (GCC, "cortex-m7", "-mslow-flash-data -funwind-tables"),
        (GCC, "cortex-m23", "-mlong-calls"),
        (GCC, "cortex-m33", "-mpure-code -g"),
        ("clang-22", "cortex-m0", "-mexecute-only"),
        ("clang-22", "cortex-m3", "-fPIC -ffunction-sections"),
        ("clang-22", "cortex-m4", "-fropi"),
        ("clang-22", "cortex-m33", "-Oz -g"),
    ],
)
def test_compiled_code_runs_and_is_no_larger(compiler, core, flags):
    sources = {"p.c": PROGRAM, "o.c": OTHER, "u.c": "void __aeabi_unwind_cpp_pr0(void) {}"}
    sources["u.c"] += "void __aeabi_unwind_cpp_pr1(void) {}"
    objects = [build(compiler, core, *pair, *flags.split()) for pair in sources.items()]
    arguments = [*objects, "-T", write("x.ld", SCRIPT), "--gc-sections", "-e_start"]
    ours = link(*arguments)
    assert call(core, ours) == 12 + 15 + ord("n")
    # GNU ld 2.40 gives this core a veneer that execute-only memory cannot run.
    if not (core == "cortex-m0" and "-m" in flags):
        for used, limit in zip(memory(ours), memory(oracle(core, *arguments)), strict=True):
            assert used <= limit


def test_data_that_is_reached_through_r9():
    start = "function _start; ldr r0, =first; mov r9, r0; b get; .data; first: .word 0"
    source = "int value = 40, more; int get(void) { more += 2; return value + more; }"
    objects = [assemble(M4, start), build("clang-22", M4, "b.c", source, "-frwpi")]
    elf = link(*objects, "-T", write("x.ld", SCRIPT), "--no-warn-mismatch")
    assert call(M4, elf) == 42


@pytest.mark.parametrize("model", ["local-exec", "initial-exec", "global-dynamic", "local-dynamic"])
def test_thread_local_data(model):
    runtime = """
    function __aeabi_read_tp; ldr r0, =first - 8; bx lr
    function __tls_get_addr; ldr r0, [r0, 4]; ldr r1, =first; add r0, r1; bx lr
    """
    source = """
    __thread volatile int one = 40; static __thread volatile int two = 1, three = 1;
    int _start(void) { return one + two + three; }
    """
    flags = [f"-ftls-model={model}", *["-fPIC"] * (model != "local-exec")]
    objects = [assemble(M4, runtime), build(GCC, M4, "b.c", source, *flags)]
    script = write("x.ld", SCRIPT + "first = ADDR(.tdata);")
    assert call(M4, link(*objects, "-T", script)) == 42


EXCEPTIONS = r"""
struct Guard { int &n; ~Guard() { n += 2; } };
struct Failure { int code; virtual ~Failure() {} };
struct Worse : Failure {};
[[gnu::noinline]] void fail(int &n) { Guard guard{n}; Worse worse; worse.code = 38; throw worse; }
[[gnu::noinline, gnu::section(".ram")]] void relay(int &n) { Guard guard{n}; fail(n); }
int main() { int n = 0; try { relay(n); } catch (Failure &what) { return n + what.code; } }
extern "C" void _start();
[[gnu::section(".vectors"), gnu::used]] void *vectors[] = {(void *)0x20010000, (void *)_start};
"""


@pytest.mark.parametrize(
    ("compiler", "core", "board"),
    [(GCC, "cortex-m0", "an385"), (GCC, M4, "an386"), ("clang-22", "cortex-m7", "an500")],
)
def test_exceptions(compiler, core, board):
    program = build(compiler, core, "a.cc", EXCEPTIONS, "-ffunction-sections")
    arguments = [program, f"-mcpu={core}", "--specs=rdimon.specs", "-Wl,--gc-sections"]
    arguments += ["-T", write("x.ld", SCRIPT)]
    drive(*arguments, compiler="arm-none-eabi-g++")
    boot(board, "out", status=42)
    run("arm-none-eabi-g++", *arguments, "-o", "oracle")
    ours, theirs = Elf(), Elf("oracle")
    assert all(used <= limit for used, limit in zip(memory(ours), memory(theirs), strict=True))
    assert len(index_of(ours)) <= len(index_of(theirs))
    [segment] = ours.segments_of("PT_ARM_EXIDX")
    assert segment["p_vaddr"] == ours.address("__exidx_start")


def test_the_default_layout_runs():
    source = '#include <stdio.h>\nint main(void) { int n; sscanf("42", "%d", &n); return n; }'
    drive(build(GCC, M4, "a.c", source), "-mcpu=cortex-m4", "--specs=rdimon.specs", compiler=GCC)
    assert call(M4, Elf(), "main") == 42


def index_of(elf):
    """Each entry's address and action, with a table's bytes for its address."""
    if ".ARM.exidx" not in elf.sections:
        return []
    section = elf.sections[".ARM.exidx"]
    data, entries = section.data(), []

    def word(offset):
        return int.from_bytes(data[offset : offset + 4], "little")

    def address(offset):
        return section["sh_addr"] + offset + (word(offset) ^ 1 << 30) - (1 << 30)

    for offset in range(0, len(data), 8):
        action = word(offset + 4)
        inline = action == 1 or action >> 31
        entries.append((address(offset), action if inline else elf.read(address(offset + 4), 8)))
    return entries


FUNCTIONS = {
    "bare": "nop",
    "opaque": ".fnstart; .cantunwind; nop; .fnend",
    "leaf": ".fnstart; nop; .fnend",
    "saving": ".fnstart; .save {r4, lr}; nop; nop; .fnend",
    "table": ".fnstart; .personalityindex 1; .save {r4, lr}; nop; .handlerdata; .word 0; .fnend",
}


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from(list(FUNCTIONS)), min_size=1, max_size=3), max_size=7),
    st.data(),
)
def test_the_index_is_gnu_ld_s(sections, data):
    source = [".globl __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1"]
    source += ["__aeabi_unwind_cpp_pr0: __aeabi_unwind_cpp_pr1: nop"]
    for number, kinds in enumerate(sections):
        source += [f'.section .f{number}, "ax"; {FUNCTIONS[kind]}' for kind in kinds]
    assemble(M4, "\n".join(source))
    order = [f"*(.f{number})" for number in data.draw(st.permutations(range(len(sections))))]
    cut = data.draw(st.integers(0, len(order)))
    write(
        "x.ld",
        f"""SECTIONS {{
        .high 0x20000000 : {{ {" ".join(order[:cut])} }}
        .ARM.exidx 0x1000 : {{ *(.ARM.exidx*) }}
        .ARM.extab 0x2000 : {{ *(.ARM.extab*) }}
        .text 0x3000 : {{ *(.text) {" ".join(order[cut:])} }} }}""",
    )
    assert index_of(link("a.o", "-Tx.ld")) == index_of(oracle(M4, "a.o", "-Tx.ld"))


def test_index_entries_can_be_kept_or_discarded():
    assemble(M4, "; ".join([FUNCTIONS["opaque"]] * 3))
    assert len(index_of(link("a.o"))) == 1
    assert len(index_of(link("a.o", "--no-merge-exidx-entries"))) == 3
    write("x.ld", "SECTIONS { .text : { *(.text) } /DISCARD/ : { *(.ARM.exidx*) } }")
    assert index_of(link("a.o", "-Tx.ld")) == []


def attributes(path):
    text = run("arm-none-eabi-readelf", "-hA", path).stdout
    return re.findall(r"^ +(?:Tag_|Flags).*", text, re.MULTILINE)


def with_flags(name, flags):
    return compile_(
        f"{name}.c", f"float {name}(float x) {{ return x; }}", *flags.split(), compiler=GCC
    )


HARD = "-mfloat-abi=hard"


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("-mcpu=cortex-m0", "-mcpu=cortex-m3 -O2"),
        ("-mcpu=cortex-m3", "-mcpu=cortex-m4 -mfloat-abi=softfp"),
        ("-mcpu=cortex-m0 -ffast-math", "-mcpu=cortex-m23"),
        ("-mcpu=cortex-m23", "-mcpu=cortex-m33 -mfp16-format=ieee"),
        (f"-mcpu=cortex-m4 {HARD}", f"-mcpu=cortex-m7 {HARD}"),
        (f"-mcpu=cortex-m4 {HARD} -mno-unaligned-access", f"-mcpu=cortex-m33 {HARD}"),
    ],
)
def test_attributes_merge_as_gnu_ld_s(left, right):
    objects = [with_flags("a", left), with_flags("b", right)]
    for order in (objects, objects[::-1]):
        link(*order, "-oout")
        oracle(M4, *order)
        assert attributes("out") == attributes("oracle")


@pytest.mark.parametrize(
    ("left", "right", "words"),
    [
        (HARD, "-mfloat-abi=soft", "FPU registers"),
        ("-mfloat-abi=softfp", HARD, "FPU registers"),
        ("-mfp16-format=ieee", "-mfp16-format=alternative", "half floats"),
        ("", "-mcpu=cortex-r4 -mthumb", "R profile"),
    ],
)
def test_conflicts_name_both_files(left, right, words):
    objects = [
        with_flags(name, f"-mcpu={M4} {flags}") for name, flags in (("a", left), ("b", right))
    ]
    problem = refusal(*objects)
    assert (problem.code, problem.facts["files"]) == ("incompatible-input", ["b.o", "a.o"])
    assert all(part in problem.message for part in ("a.o", "b.o", words))
    link(*objects, "--no-warn-mismatch")


def test_assembly_without_floats_suits_either_abi():
    link(assemble(M4, "nop", "b"), with_flags("a", f"-mcpu={M4} {HARD}"), "-oout")
    assert "hard-float ABI" in attributes("out")[0]


@pytest.mark.parametrize(
    ("flag", "what"), [("-fno-short-enums", "enum"), ("-fshort-wchar", "wchar")]
)
def test_sizes_of_types_are_only_a_warning(flag, what):
    objects = [with_flags("a", f"-mcpu={M4}"), with_flags("b", f"-mcpu={M4} {flag}"), "-ea"]
    [warning] = fitlink.link(args=objects).warnings
    assert what in warning.message
    link(*objects, f"--no-{what}-size-warning")


def test_a32_code_is_refused():
    """It is what a link gets from the compiler's libraries when -mcpu is left out."""
    problem = refusal(assemble(M4, "bl b"), with_flags("b", "-marm"))
    assert (problem.code, problem.place) == ("foreign-input", "b.o")


def test_damaged_attributes_are_refused():
    image = bytearray(Elf(assemble(M4, "nop")).file.stream.getvalue())
    image[image.index(b"aeabi") - 4] += 1
    assert refusal(write("a.o", bytes(image))).code == "damaged-input"
