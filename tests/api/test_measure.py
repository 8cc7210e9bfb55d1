"""`fitlink.measure` and its companions, against real figures and by running what they link."""

from pathlib import Path

import pytest
import unicorn
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from linking import compile_
from unicorn import arm_const, riscv_const, x86_const

import fitlink

COMPILERS = {
    "arm": ("arm-none-eabi-gcc", "-mcpu=cortex-m3", "-mthumb"),
    "rv32": ("riscv64-unknown-elf-gcc", "-march=rv32imac", "-mabi=ilp32"),
    "rv64": ("riscv64-unknown-elf-gcc", "-march=rv64imac", "-mabi=lp64"),
    "x86-64": ("gcc", "-fno-pic", "-fno-stack-protector"),
}
RISCV = (riscv_const.UC_RISCV_REG_SP, riscv_const.UC_RISCV_REG_RA, riscv_const.UC_RISCV_REG_A0)
ARM = (arm_const.UC_ARM_REG_SP, arm_const.UC_ARM_REG_LR, arm_const.UC_ARM_REG_R0)
X86 = (x86_const.UC_X86_REG_RSP, None, x86_const.UC_X86_REG_RAX)
# The architecture, the mode, the word, and the registers of the stack, the return and the result.
MACHINES = {
    "arm": (unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB, 4, *ARM),
    "rv32": (unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32, 4, *RISCV),
    "rv64": (unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV64, 8, *RISCV),
    "x86-64": (unicorn.UC_ARCH_X86, unicorn.UC_MODE_64, 8, *X86),
}
SECTIONS = ("text", "rodata", "data", "bss")
SPLIT = ("-ffunction-sections", "-fdata-sections")
STACK_END, STOP = 0x100000, 0x101000


def build(machine, source, *flags, name="a.c"):
    compiler, *options = COMPILERS[machine]
    return compile_(name, source, "-O1", *options, *flags, compiler=compiler)


ALIGNED = "_Alignas(256) char {} = 1;"
DOUBLES = "".join(f"const double d{i} = {i}.5;" for i in range(20))
CALLS = '__attribute__((noinline)) void f(void) { asm(""); } void g(void) {' + "f();" * 100 + "}"
TAILS = "".join(f'const char *f{n}(void) {{ return "{"x" * n}"; }}' for n in (99, 95, 91, 87))


@pytest.mark.parametrize(
    ("machine", "source", "flags", "at", "section", "real"),
    [
        ("arm", "".join(map(ALIGNED.format, "abc")), ["-fdata-sections"], {}, "data", 516),
        ("arm", ALIGNED.format("a"), [], {"data": 0x20002004}, "data", 256),
        ("arm", "int buf[256]; int z = 0;", ["-fcommon"], {}, "bss", 1028),
        ("rv32", DOUBLES, [], {}, "rodata", 160),
        ("rv32", CALLS, [], {}, "text", 212),
        ("arm", TAILS, SPLIT, {}, "rodata", 100),
    ],
    ids=["alignment", "address", "commons", "small constants", "relaxation", "merging"],
)
def test_figures_that_adding_up_the_inputs_misses(machine, source, flags, at, section, real):
    assert fitlink.measure([build(machine, source, *flags)], at=at)[section] == real


def test_small_data_is_uploaded_with_the_rest():
    linked = fitlink.link_at([build("rv32", "int s = 5; int big[4] = {1};")], at={"data": 0x800})
    data = fitlink.read_section(linked.image, "data")
    assert len(data) == 20
    assert data[fitlink.symbol_map(linked.image)["s"] - 0x800] == 5
    assert fitlink.read_section(linked.image, "bss") == b""
    assert fitlink.read_section(linked.image, ".absent") == b""


@pytest.mark.parametrize("machine", ["arm", "x86-64"])
def test_symbol_map_and_stack_pointer(machine):
    source = "namespace n { static int local = 1; int *get() { return &local; } }"
    data = Path(build(machine, source, name="a.cc")).read_bytes()
    linked = fitlink.link_at([data], at={"text": 0x100, "data": 0x2000}, stack_end=0x3000)
    assert fitlink.symbol_map(linked.image) == {
        "n::get()": 0x100 + (machine == "arm"),
        "n::local": 0x2000,
        "_utvm_stack_pointer_init": 0x3000 - MACHINES[machine][2],
    }


def test_sections_of_any_name_count():
    source = """
        __attribute__((section("hot"))) void f(void) {}
        __attribute__((section("table"))) const char t[40] = {1};
        __attribute__((section("state"))) char s[12] = {1};
        __attribute__((constructor)) void c(void) { asm(""); }
    """
    measured = fitlink.measure([build("arm", source)])
    assert measured == {"text": 4, "rodata": 40, "data": 16, "bss": 0}


def test_measuring_allows_an_overlap_and_linking_does_not():
    inputs, at = [build("arm", "int a[9] = {1}; int z;")], {"data": 0x100, "bss": 0x110}
    assert fitlink.measure(inputs, at=at)["data"] == 36
    with pytest.raises(fitlink.LinkError, match=r"(?s)overflows data by 20 bytes.*largest: a, 36"):
        fitlink.link_at(inputs, at=at)


@pytest.mark.parametrize(
    ("source", "at", "message"),
    [
        ("int a;", {"date": 0}, "did you mean data"),
        ("int a;", {"data": 1 << 64}, "and not an integer from 0"),
        ("int a;", {"data": "0); INPUT(x"}, "and not an integer"),
        ("__thread int a = 1;", {}, "thread-local"),
        ("__thread int a;", {}, "thread-local"),
        ("extern int b; int *a = &b;", {}, "undefined symbol: b"),
    ],
)
def test_refusals(source, at, message):
    with pytest.raises(fitlink.LinkError, match=message):
        fitlink.measure([build("x86-64", source)], at=at)


variables = st.tuples(
    st.sampled_from(["constant", "initialised", "zero", "text"]),
    st.sampled_from([1, 2, 3, 7, 8, 33, 300]),
    st.sampled_from([1, 1, 4, 16, 256]),
)


def program(machine, chosen):
    """C that reads and writes both ends of each variable, and the result that it must give."""
    lines, calls, expected = [], [], 0
    for i, (kind, size, alignment) in enumerate(chosen):
        head, ends = f"_Alignas({alignment}) char v{i}[{size}]", f"{{[0 ... {size - 1}] = {i + 1}}}"
        definition, value = {
            "constant": (f"const {head} = {ends};", i + 1),
            "initialised": (f"{head} = {ends};", i + 1),
            "zero": (f"{head};", 0),
            "text": (f'#define v{i} "{"y" * size}"', ord("y")),
        }[kind]
        store = f"p[0] = p[{size - 1}] = 99;" if kind in ("initialised", "zero") else ""
        lines += [
            definition,
            f"__attribute__((noipa)) int f{i}(void) {{ volatile char *p = (char *)v{i};",
            f'asm("" : "+r"(p)); int sum = p[0] + p[{size - 1}]; {store} return sum; }}',
        ]
        calls.append(f"f{i}()")
        expected += 2 * value
    set_gp = (
        r'asm volatile(".option push\n.option norelax\nla gp, __global_pointer$\n.option pop");'
    )
    lines.append(f"int entry(void) {{ {set_gp * ('rv' in machine)} return {' + '.join(calls)}; }}")
    return "\n".join(lines), expected


def execute(machine, linked, at, room):
    """Upload the sections as a host would, and run with every access outside them an error."""
    architecture, mode, word, stack, link, result = MACHINES[machine]
    cpu = unicorn.Uc(architecture, mode)
    cpu.mem_map(0, 0x200000)
    for name in SECTIONS:
        contents = fitlink.read_section(linked.image, name)
        assert len(contents) == room[name] * (name != "bss")
        cpu.mem_write(at[name], contents.ljust(room[name], b"\0"))
    allowed = [(at[name], room[name]) for name in SECTIONS] + [(STACK_END - 512, 512)]

    def check(address, size):
        assert any(start <= address <= start + length - size for start, length in allowed)

    accesses = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
    cpu.hook_add(accesses, lambda cpu, kind, address, size, value, _: check(address, size))
    cpu.hook_add(unicorn.UC_HOOK_CODE, lambda cpu, address, size, _: check(address, size))
    symbols = fitlink.symbol_map(linked.image)
    cpu.reg_write(stack, symbols["_utvm_stack_pointer_init"])
    if link:
        cpu.reg_write(link, STOP + (machine == "arm"))
    else:
        cpu.mem_write(STACK_END - word, STOP.to_bytes(8, "little"))
    cpu.emu_start(symbols["entry"], STOP, count=10_000)
    return cpu.reg_read(result) & 0xFFFF_FFFF


@pytest.mark.parametrize("machine", MACHINES)
@settings(max_examples=12, phases=[Phase.generate])
@given(
    chosen=st.lists(variables, min_size=1, max_size=10),
    flags=st.sets(st.sampled_from([*SPLIT, "-fcommon"])),
    pages=st.permutations(range(4)),
    offsets=st.lists(st.integers(0, 1023), min_size=4, max_size=4),
)
def test_the_measured_room_is_enough_and_no_less_is(machine, chosen, flags, pages, offsets):
    source, expected = program(machine, chosen)
    inputs = [build(machine, source, *sorted(flags))]
    at = {name: 0x10000 * pages[i] + offsets[i] for i, name in enumerate(SECTIONS)}
    room = fitlink.measure(inputs, at=at)
    assert all(size % MACHINES[machine][2] == 0 for size in room.values())

    linked = fitlink.link_at(inputs, at=at, room=room, stack_end=STACK_END)
    assert execute(machine, linked, at, room) == expected
    for name in filter(room.get, SECTIONS):
        with pytest.raises(fitlink.LinkError) as failure:
            fitlink.link_at(inputs, at=at, room={**room, name: room[name] - 1})
        [problem] = failure.value.diagnostics
        assert (problem.facts["region"], problem.facts["excess"]) == (name, 1)
