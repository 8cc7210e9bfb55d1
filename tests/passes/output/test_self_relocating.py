"""Images that apply their own relocations: kernels, UEFI programs and secure firmware."""

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run

AARCH64 = "aarch64-linux-gnu-gcc-12"
SCRIPT = "SECTIONS { . = 0xe000000; .text : { *(.text) } .rodata : { *(.rodata) } }"


def test_pointers_in_constants_draw_no_warning_without_a_loader():
    code = compile_(
        "a.s", ".globl _start; _start: ret; .section .rodata; .quad _start", compiler=AARCH64
    )
    words = ["-pie", code, "--fatal-warnings", "-T", write("a.ld", SCRIPT), "-o", "out"]
    ld(*words, "--no-dynamic-linker")
    [row] = Elf().sections[".rela.dyn"].iter_relocations()
    assert row["r_addend"] == 0xE000000
    ld(*words, status=1)
    ld(*words, "--no-dynamic-linker", "-z", "text", status=1)


@pytest.mark.parametrize("count", [3, 100_000])  # The writer cuts a large section into slices.
@pytest.mark.parametrize(
    ("words", "is_applied"),
    [
        ([], True),
        (["--no-apply-dynamic-relocs"], False),
        (["--no-apply-dynamic-relocs", "-zpack-relative-relocs"], True),
    ],
)
def test_the_words_that_are_relocated_later(count, words, is_applied):
    source = f"""_start: ret; .section .data.a, "aw"; .balign 8; table: .quad _start, _start - .
    .section .data.b, "aw"; .balign 8; .rept {count}; .quad _start, 7; .endr"""
    ld("-shared", compile_("a.s", source, compiler=AARCH64), *words, "-o", "out")
    out = Elf()
    start, table = out.address("_start"), out.address("table")
    pointer = (start * is_applied).to_bytes(8, "little")
    distance = (start - table - 8).to_bytes(8, "little", signed=True)
    expected = pointer + distance + (pointer + (7).to_bytes(8, "little")) * count
    assert out.sections[".data"].data() == expected


def test_the_distance_to_a_defined_zero_gives_the_load_address():
    source = """extern const char base[] __attribute__((visibility("hidden"))), __ehdr_start[];
    int main(void) { const char *volatile p = base; return p == __ehdr_start ? 42 : 1; }"""
    drive("-O1", "-fPIE", "-pie", write("a.c", source), "-Wl,--defsym=base=0")
    run("./out", status=42)


def test_unwind_tables_that_nothing_can_find_take_no_memory():
    code = compile_("a.c", "void _start(void) {}", "-funwind-tables", compiler=AARCH64)
    script = "MEMORY { RAM : ORIGIN = 4K, LENGTH = 64K } SECTIONS { .text : { *(.text) } >RAM }"
    words = ["-pie", "--no-dynamic-linker", "--eh-frame-hdr", "--gc-sections"]
    ld(code, *words, "-T", write("a.ld", script), "-o", "out")
    assert not {".eh_frame", ".eh_frame_hdr"} & Elf().sections.keys()


def test_a_short_distance_to_a_missing_weak_symbol():
    code = compile_("a.s", ".weak absent; .data; .hword absent - .", compiler=AARCH64)
    ld(code, "-e0", "-o", "out")
    assert Elf().sections[".data"].data() == bytes(2)
