"""Finding the room below the stack, and the quick sum that spares most links the decoding."""

import pytest
from linking import compile_

import fitlink
from fitlink.elf.image import Image
from fitlink.stack.check import sum_frames
from stack.programs import TARGETS, build_random

WORK = "volatile char data[64]; void work(void) { volatile char pad[3000]; *pad = *data; }"
STARTS = {
    "thumb2": """extern char top[];
        __attribute__((section(".vectors"))) void *const vectors[] = {top, work};""",
    "riscv32": """__asm(".global _start; _start: .option push; .option norelax;"
        "la gp, __global_pointer$; .option pop; la sp, top; call work; j .");""",
}
SCRIPT = """SECTIONS {
  .text 0x8000000 : { *(.vectors) *(.text*) }
  .bss 0x20000000 : { __global_pointer$ = .; *(.bss* .sbss*) %s }
  %s
}"""
# The end of .bss, what follows it, and the room that the warning gives, if there is to be one.
LAYOUTS = {
    "top of memory": ("", "top = 0x20000800;", 1984),
    "large enough": ("", "top = 0x20000c40;", None),
    "section of its own": ("", ".stack : { . += 1024; top = .; }", 1024),
    "gap inside .bss": (". += 1024; top = .;", "", 1024),
    "over an idle heap": ("", ".heap : { . += 3000; } .stack : { . += 72; top = .; }", None),
    "memory of its own": ("", "top = 0x10000400;", None),
    "below the data": ("", "top = 0x20000000;", None),
}


@pytest.mark.parametrize("target", STARTS)
def test_room(target):
    compiler, *flags = TARGETS[target].gcc
    program = compile_("a.c", WORK + STARTS[target], *flags, "-O1", compiler=compiler)
    found = {}
    for name, (inside, after, _) in LAYOUTS.items():
        warnings = fitlink.link([program], script=(SCRIPT % (inside, after)).encode()).warnings
        found[name] = warnings[0].facts["room"] if warnings else None
    assert found == {name: room for name, (_, _, room) in LAYOUTS.items()}


@pytest.mark.parametrize("seed", range(10, 14))
@pytest.mark.parametrize("target", ["thumb1", "thumb2", "riscv32"])
def test_sum_of_frames_is_a_ceiling(target, seed):
    image = Image.open(build_random(target, seed)[0])
    chain = dict(fitlink.measure_stack(image.data)["start"].chain)
    assert sum_frames(image) >= sum(chain.values()) > 0


@pytest.mark.parametrize("size", [16, 496, 2000])
@pytest.mark.parametrize("base", [0x20000C40, 0x20000400])
def test_start_up_code_adds_the_size_to_the_base(base, size):
    start = STARTS["riscv32"].replace("call work", f"addi sp, sp, {size}; call work")
    compiler, *flags = TARGETS["riscv32"].gcc
    program = compile_("a.c", WORK + start, *flags, "-O1", compiler=compiler)
    script = SCRIPT % ("", f"top = {base};")
    warnings = fitlink.link([program], script=script.encode()).warnings
    room = base + size - 0x20000040
    assert [one.facts["room"] for one in warnings] == ([room] if room < 3000 else [])
