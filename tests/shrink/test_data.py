"""Packed initial data: the start-up code that allows it, the code that does not, and the stream."""

import re
import struct
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, write
from shrink.boards import COPY, NEWLIB, RV32, START_UP, VENDOR_SCRIPT, Firmware, newlib

import fitlink
from fitlink.elf.packed_data import pack, unpack

NANO, NANO_M0 = (newlib(core, "--specs=nano.specs") for core in ("cortex-m3", "cortex-m0"))
SHRINK = "--shrink=data"
PROGRAM = r"""
APART int deep(void) { volatile char room[3000]; return room[0] = 3; }
volatile struct { int (*hook)(void); int numbers[700]; char *text; char last; } table = {
    deep, {1, 2, 3, 4, 5, [40] = -1, 7, -1, 7, -1, 7, [690] = 1 << 30}, "text", 9
};
char noise[1100] = NOISE;
int main(void) {
    unsigned sum = table.hook() + table.last;
    for (int n = 0; n < 700; n++) sum = sum * 31 + table.numbers[n];
    for (int n = 0; n < 1100; n++) sum = sum * 31 + noise[n];
    for (; sum; sum /= 10) putchar('0' + sum % 10);
    puts(table.text);
    return 0;
}"""
NOISE = '-DNOISE="' + "".join(str(n**3) for n in range(300))[:1100] + '"'
MEMCPY = "memcpy(_sdata, _sidata, (char *)_edata - (char *)_sdata);"
CLOCK = "*(volatile unsigned *)0x40028004 = 1;"
VECTORS = "*(volatile unsigned *)0xE000ED08 &= ~127;"
ASSEMBLY = """.syntax unified; .thumb
.section .vectors,"a"; .word _estack, Reset_Handler; .skip 56
.section .text.reset; .globl Reset_Handler; .type Reset_Handler, %%function; Reset_Handler:
%s
  ldr r1, =__bss_start__; ldr r2, =__bss_end__; movs r0, #0; b 9f
8: stm r1!, {r0}
9: cmp r1, r2; bcc 8b
  bl initialise_monitor_handles; bl main; bl exit
.size Reset_Handler, . - Reset_Handler"""
INDEXED = """ldr r0, =_estack; mov sp, r0; ldr r0, =_sdata; ldr r1, =_edata; ldr r2, =_sidata
  movs r3, #0; b 2f
1: ldr r4, [r2, r3]; str r4, [r0, r3]; adds r3, r3, #4
2: adds r4, r0, r3; cmp r4, r1; bcc 1b"""
CONDITIONAL = """ldr r1, =_etext; ldr r2, =_sdata; ldr r3, =_edata
1: cmp r2, r3; ittt lt; ldrlt r0, [r1], #4; strlt r0, [r2], #4; blt 1b"""
BACKWARDS = """ldr r1, =_etext; ldr r2, =_sdata; ldr r3, =_edata; subs r3, r2; ble 2f
1: subs r3, #4; ldr r0, [r1, r3]; str r0, [r2, r3]; bgt 1b
2:"""
TABLE = """extern const struct { unsigned *from, *to, size; } copies[], copies_end[];
  for (typeof(*copies) *row = copies; row < copies_end; row++)
    for (unsigned n = 0; n < row->size; n++) row->to[n] = row->from[n];"""
TABLE_SCRIPT = VENDOR_SCRIPT.replace(
    "  _sidata",
    "  .copies : { copies = .; LONG(image) LONG(_sdata) LONG(SIZEOF(.data) / 4) copies_end = .; }"
    " >FLASH\n  image = .;\n  _sidata",
)


def in_c(body, before=""):
    return "start.c", START_UP % (before, body)


def in_assembly(body):
    return "start.s", ASSEMBLY % body


def with_second_entry(before, inside=""):
    """The third vector leads to `again`, which is before or inside the reset handler."""
    name, text = in_assembly(inside + INDEXED)
    kind = ".type again, %function; " * bool(before)
    text = text.replace(".globl Reset_Handler;", f"{kind}{before}; .globl Reset_Handler;")
    return name, text.replace(".skip 56", ".word again; .skip 52")


def firmware(start_up, *flags, board=NANO, **more):
    return Firmware(
        board, PROGRAM, NOISE, "-DAPART=__attribute__((noipa))", *flags, start_up=start_up, **more
    )


@pytest.mark.parametrize(
    ("board", "start_up", "flags"),
    [
        (NEWLIB, in_c(COPY), []),
        (NANO_M0, in_c(COPY), ["-O0"]),
        (NANO, in_c(COPY), ["-O2", "-mslow-flash-data", "-fno-tree-loop-distribute-patterns"]),
        (NANO, in_c(VECTORS + "copy();", f"APART void copy() {{ {COPY} }}"), []),
        (NANO, in_c(CLOCK + MEMCPY), []),
        (NANO, in_c("speed = 25; " + COPY, "volatile int speed = 25;"), ["-fno-builtin"]),
        (NANO, in_assembly(INDEXED), []),
        (NANO, in_assembly(CONDITIONAL), []),
        (NANO, in_assembly(BACKWARDS), []),
        (RV32, None, []),
    ],
)  # fmt: skip
def test_start_up_code_that_allows_it(board, start_up, flags):
    saved, listing = firmware(start_up, *flags, board=board).compare(SHRINK)
    assert "kept whole" not in listing
    assert saved > 2500
    assert int(re.search(r"total +(\d+)", listing)[1]) == pytest.approx(saved, abs=16)


def test_a_table_of_copies_in_the_script():
    assert firmware(in_c(TABLE), script=TABLE_SCRIPT).compare(SHRINK)[0] > 2500


def test_a_pointer_that_starts_before_the_section():
    loop = """ldr r1, =_sidata - 4; ldr r2, =_sdata; ldr r3, =_edata
    1: ldr r0, [r1, #4]!; str r0, [r2], #4; cmp r2, r3; bne 1b"""
    assert firmware(in_assembly(loop)).compare(SHRINK)[0] > 2500


def test_a_checksum_covers_the_packed_data():
    script = VENDOR_SCRIPT[:-1] + ".sum : { sum = .; LONG(0) } >FLASH }"
    assert firmware(in_c(MEMCPY), script=script).compare(SHRINK, "--checksum=sum:crc32")[0] > 2500
    image = Path("out.bin").read_bytes()
    assert image[-4:] == struct.pack("<I", zlib.crc32(image[:-4]))


@pytest.mark.parametrize("board", [NANO, RV32])
def test_after_lto(board):
    program = firmware(in_c(AFTER), "-flto", board=board)
    assert "data kept whole" not in program.link_with_lto("--shrink")
    assert "__shrink_packed_data" in Elf("out.elf").symbols
    assert program.output().endswith("text\n")


def test_a_debugger_starts_at_the_routine():
    firmware(in_assembly(INDEXED)).link(SHRINK)
    elf = Elf("out.elf")
    assert elf.file["e_entry"] == elf.address("__shrink_reset")
    assert elf.read(4, 4) == struct.pack("<I", elf.file["e_entry"])


KEEP = "unsigned *volatile kept;"
FROM_ETEXT = MEMCPY.replace("_sidata", "_etext")
AFTER = (
    "unsigned *from = _sidata; for (volatile unsigned *to = _sdata; to < _edata;) *to++ = *from++;"
)


@pytest.mark.parametrize(
    ("start_up", "reason"),
    [
        (in_c(CLOCK + AFTER), "writes to 0x40028004 before the copy"),
        (in_c("while (*(volatile int *)0x40028004);" + AFTER), "cannot be decided"),
        (in_c("*(volatile unsigned *)_sdata = 1;" + AFTER), "writes to the section before"),
        (in_c("kept = *(unsigned *volatile *)_sdata;" + AFTER, KEEP), "reads the section before"),
        (in_c(AFTER + "kept = from;", KEEP), "load address"),
        (in_c(AFTER + "initialise_monitor_handles(); kept = from;", KEEP), "load address"),
        (in_c(AFTER + "use(from);", KEEP + "APART use(int *p) { kept = p; }"), "load address"),
        (in_c(MEMCPY + "other();", KEEP + "APART other() { kept = _sidata; }"), "_sidata too"),
        (in_c("copy(); main(); copy();", f"APART copy() {{ {AFTER} }}"), "may copy it again"),
        (in_c(MEMCPY.replace(");", " - 4);")), "does not copy exactly"),
        (in_c(AFTER.replace("= *from++", "= ~*from++")), "writes to the section before"),
        (in_c(MEMCPY + "other();", f"APART other() {{ {FROM_ETEXT} }}"), "_etext too"),
        (in_c(MEMCPY + "other();", KEEP + "APART other() { kept = _etext; }"), "_etext too"),
        (in_c(f"for (int n = 0; n < 99; n++) {{ {AFTER} main(); }}"), "may copy it again"),
        (in_assembly(INDEXED + "; bl main; b Reset_Handler"), "may copy it again"),
        (with_second_entry("again: cpsid i; .size again, 2"), "again may enter .* no relocation"),
        (with_second_entry("again: b 7f; .size again, 2", "7:"), "again may enter"),
        (with_second_entry("", "nop; again:"), "start.o may enter Reset_Handler"),
        (in_c(""), "no code refers to its load address"),
    ],
)  # fmt: skip
def test_start_up_code_that_does_not(start_up, reason):
    program = firmware(start_up)
    assert re.search(f"data: .data kept whole: .*{reason}", program.link(SHRINK))
    assert Elf("out.elf").sections[".data"]["sh_type"] == "SHT_PROGBITS"


@pytest.mark.parametrize(
    ("addition", "reason"),
    [
        ("size = LOADADDR(.data) + SIZEOF(.data) + 64;", "uses size, which its load address sets"),
        ("size = _etext + SIZEOF(.data) + 4;", "counts its size as part of the image"),
        ("n = _edata - _sdata; size = SIZEOF(.text) + n + 64K;", "counts its size"),
        (".header : { size = .; LONG(_etext + SIZEOF(.data)) } >FLASH", "counts its size"),
        (
            ".after 0x20008000 : AT(_sidata + SIZEOF(.data)) { size = .; LONG(1) }",
            "places .after by",
        ),
    ],
)
def test_a_script_that_builds_on_the_load_address(addition, reason):
    start_up = in_c(MEMCPY + "kept = size;", KEEP + "extern unsigned size[];")
    assert reason in firmware(start_up, script=VENDOR_SCRIPT[:-1] + addition + "}").link(SHRINK)


@pytest.mark.parametrize(
    "addition",
    [
        "used = 0 - (_estack + Reset_Handler + 1);",
        ".header : { used = .; LONG(Reset_Handler | 1) } >FLASH",
    ],
    ids=["a sum of the vectors", "a boot header"],
)
def test_a_script_that_computes_with_the_reset_handler(addition):
    name, text = in_assembly(INDEXED)
    start_up = name, text.replace(".skip 56", ".word used; .skip 52")
    listing = firmware(start_up, script=VENDOR_SCRIPT[:-1] + addition + "}").link(SHRINK)
    assert "uses the address of the reset handler" in listing


@pytest.mark.parametrize(("label", "assignment"), [(".globl last; last:", ""), ("", "last = .;")])
def test_the_end_of_the_vectors_is_not_taken_for_the_handler_after_it(label, assignment):
    name, text = in_assembly(INDEXED)
    start_up = name, text.replace(".skip 56", f".skip 52; .word last; {label}")
    script = VENDOR_SCRIPT.replace("{ *(.text*)", f"{{ {assignment} *(.text.reset) *(.text*)")
    script = script.replace("} >FLASH\n  .text : {", "")
    firmware(start_up, script=script).link(SHRINK)
    assert Elf("out.elf").read(60, 4) == struct.pack("<I", 64)


def test_a_checksum_that_a_plan_stores_in_the_section():
    write("plan.toml", '[checksum.noise]\nalgorithm = "crc32"')
    assert "a checksum uses noise" in firmware(in_c(MEMCPY)).link(SHRINK, "--plan=plan.toml")


def test_start_up_code_may_call_the_routine():
    body = f"{CLOCK} if (fitlink_unpack_data) fitlink_unpack_data(); else {{ {AFTER} }}"
    start_up = in_c(body, "void fitlink_unpack_data(void) __attribute__((weak));")
    assert firmware(start_up).compare(SHRINK)[0] > 2500


def test_code_in_the_section_still_runs_from_ram():
    ram = '__attribute__((section(".ramfunc"), noipa)) void far(void) { puts("far"); }'
    name, text = in_c(COPY, ram)
    start_up = name, text.replace("exit(main", "far(); exit(main")
    assert firmware(start_up).compare(SHRINK)[0] > 2500


@pytest.mark.parametrize("start_up", [in_c(MEMCPY), in_assembly(INDEXED)])
def test_the_stack_bound_sees_pointers_in_packed_data(start_up):
    program, bounds = firmware(start_up), []
    for options in ([], [SHRINK]):
        program.link(*options)
        bounds.append(fitlink.measure_stack("out.elf").total)
    assert 3000 < bounds[0] <= bounds[1] <= bounds[0] + 8


RUNS = st.tuples(
    st.integers(0, 2**32 - 1), st.sampled_from([0, 1, 255, 256, 2**31 - 5]), st.integers(1, 600)
)


@settings(max_examples=40)
@given(st.lists(RUNS, max_size=5), st.integers(1, 3))
def test_what_is_packed_unpacks(runs, repeats):
    words = [
        (start + step * n) % 2**32 for start, step, count in runs for n in range(count)
    ] * repeats
    data = struct.pack(f"<{len(words)}I", *words)
    assert unpack(pack(data), len(data)) == data
    assert len(pack(data)) <= len(data) * 1.01 + 12
    assert unpack(pack(data)[:-8], len(data)) is None or not data
