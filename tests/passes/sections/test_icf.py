"""--icf: what folds, what must not, and that programs still run and unwind."""

import json
import random
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, write
from support import run

import fitlink

SPLIT = ["-O1", "-ffunction-sections", "-fdata-sections", "-fno-inline"]
COMPILERS = {
    "gcc": ["gcc"],
    "clang": ["clang-22"],
    "clang with no list": ["clang-22", "-fno-addrsig"],
    "aarch64": ["aarch64-linux-gnu-gcc-12"],
    "cortex-m": ["arm-none-eabi-gcc", "-mcpu=cortex-m3"],
    "riscv": ["riscv64-unknown-elf-gcc", "-mcmodel=medany"],
}
TWINS = """
#define TWIN(name) int name(int n) { while (n > 9) n = n / 3 + sink; return n * 77; }
#define PAIR(a, b) int b(int); int a(int n) { return n ? b(n - 1) + 1 : 5; } \\
                   int b(int n) { return n ? a(n - 1) * 3 : 6; }
#define SWITCH(name) int name(int n) { switch (n) { case 0: return sink; case 1: return sink * 5; \\
    case 2: return called_1(4); case 3: sink = 9; case 4: return sink + 7; \\
    case 5: return -sink; } return 1; }
#define SELF(name) static void *name(void) { void *volatile self = name; return self; }
#define TEXT(name) const char *name(void) { return "shared text"; }
int sink; int called_1(int);
TWIN(called_1) TWIN(called_2) TWIN(compared_1) TWIN(compared_2) TWIN(stored_1) TWIN(stored_2)
PAIR(even_1, odd_1) PAIR(even_2, odd_2) SWITCH(switch_1) SWITCH(switch_2)
SELF(self_1) SELF(self_2) TEXT(text_1)
const int constant_1[4] = {1, 2, 3}, constant_2[4] = {1, 2, 3};
int variable_1 = 1, variable_2 = 1;
int (*table[])(int) = {stored_1, stored_2};
void *get_1(void) { return compared_1; }
void *get_2(void) { return compared_2; }
int selves(void) { return self_1() == self_2(); }
"""
OTHER = """
const char *earlier(void) { return "another text"; }
const char *text_2(void) { return "shared text"; }
extern const int constant_1[], constant_2[];
const int *constants[] = {constant_1, constant_2};
"""


def build(compiler, name, source, *flags):
    tool, *own = COMPILERS[compiler]
    return compile_(name, source, *own, *SPLIT, *flags, compiler=tool)


def link(objects, *arguments, script=None):
    return fitlink.link(objects, args=["-e", "0", *arguments], script=script)


def folded(linked):
    """The stems of the pairs NAME_1 and NAME_2 that share an address."""
    symbols = linked.symbols
    stems = [name[:-2] for name in symbols if name.endswith("_2")]
    return {stem for stem in stems if symbols[f"{stem}_1"].address == symbols[f"{stem}_2"].address}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_what_each_mode_folds(compiler):
    objects = [build(compiler, "a.c", TWINS), build(compiler, "b.c", OTHER)]
    assert folded(link(objects)) == set()
    safe = {"called", "even", "odd", "switch", "text"}
    assert folded(link(objects, "--icf=safe")) == safe
    everything = safe | {"compared", "stored", "self", "get"}
    assert folded(link(objects, "--icf=all")) == everything
    with_data = link(objects, "--icf=all", "--ignore-data-address-equality")
    assert folded(with_data) == everything | {"constant"}
    unique = link(objects, "--icf=all", "--keep-unique=compared_1", "--keep-unique=compared_2")
    assert folded(unique) == everything - {"compared", "get"}


@pytest.mark.parametrize("definer", ["gcc", "clang"])
@pytest.mark.parametrize("user", ["gcc", "clang"])
def test_functions_whose_addresses_are_compared_stay_distinct(definer, user):
    main = """int printf(const char *, ...), called_1(int), called_2(int), even_2(int);
        int selves(void), odd_1(int), odd_2(int), switch_2(int); void *get_1(void), *get_2(void);
        extern int (*table[])(int); int (*volatile odd[])(int) = {odd_1, odd_2};
        int main() { printf("%d %d %d %d, %d %d %d", get_1() == get_2(), table[0] == table[1],
            odd[0] == odd[1], selves(), called_2(30), even_2(3), switch_2(2)); }"""
    objects = [build(definer, "a.c", TWINS), build(user, "main.c", main, "-fno-plt")]
    for mode, equal in (("safe", "0 0 0 0"), ("all", "1 1 1 1")):
        drive(*objects, f"-Wl,--icf={mode}")
        assert run("./out").stdout == f"{equal}, 231 22 308"
        assert Elf().address("called_1") == Elf().address("called_2")


def test_exported_functions_stay_distinct_and_interposable():
    source = """int f_1(int n) { return n * 9; } int f_2(int n) { return n * 9; }
        #define HIDDEN __attribute__((visibility("hidden")))
        HIDDEN int g_1(int n) { return f_1(n) + 1; } HIDDEN int g_2(int n) { return f_2(n) + 1; }"""
    objects = [build("gcc", "a.c", source, "-fPIC")]
    assert folded(link(objects, "-shared", "--icf=safe")) == set()
    assert folded(link(objects, "-shared", "--icf=all")) == {"f"}
    assert folded(link(objects, "-shared", "--icf=safe", "-Bsymbolic")) == {"g"}


OWN_ADDRESS = {
    "aarch64": ("nop; adr x0, NAME; ret", "nop; adr x0, . + 4; ret"),
    "cortex-m": (".syntax unified; nop; adr.w r0, NAME; bx lr", ".syntax unified; nop; bx lr"),
    "riscv": (".option norvc; nop; auipc a0, 0; addi a0, a0, -4; ret", "nop; lla a0, datum; ret"),
}


@pytest.mark.parametrize("compiler", OWN_ADDRESS)
def test_a_function_that_takes_its_address_with_no_relocation_stays(compiler):
    text = ".data; datum: .word 0\n"
    for stem, code in zip(("own", "plain"), OWN_ADDRESS[compiler], strict=True):
        function = f'.section .text.NAME, "ax"; .p2align 2; .type NAME, %function; NAME: {code}\n'
        function += ".size NAME, . - NAME\n"
        text += "".join(function.replace("NAME", f"{stem}_{i}") for i in (1, 2))
    assert folded(link([build(compiler, "a.s", text)], "--icf=safe")) == {"plain"}


def test_functions_that_share_a_section_are_not_judged_safe():
    source = "static int own(void) { return 1; } void *NAME(void) { return own; }"
    flags = ["-fno-function-sections"]
    objects = [build("gcc", f"{i}.c", source, f"-DNAME=get_{i}", *flags) for i in (1, 2)]
    assert folded(link(objects, "--icf=safe")) == set()
    assert folded(link(objects, "--icf=all")) == {"get"}


HANDLERS = """
extern "C" int printf(const char *, ...);
void raise(int n) { if (n) throw n; throw 'c'; }
#define CATCH(name, type) extern "C" int name(int n) \\
    { try { raise(n); } catch (type) { return 1; } catch (...) { return 2; } return 0; }
CATCH(same_1, int) CATCH(same_2, int) CATCH(other_1, long) CATCH(other_2, char)
struct Base { virtual int f(int) = 0; };
template <int> struct Derived : Base { int f(int n) override { return n * 31; } };
Derived<1> one; Derived<2> two; Base *volatile objects[] = {&one, &two};
int main() {
    printf("%d %d %d %d %d", same_1(1), same_2(0), other_1(0), other_2(0), objects[1]->f(2));
}
"""
METHODS = [f"_ZN7DerivedILi{i}EE1fEi" for i in (1, 2)]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_exception_tables_fold_with_their_code_or_keep_it_apart(compiler):
    drive(build(compiler, "a.cc", HANDLERS), "-Wl,--icf=safe", compiler="g++")
    assert run("./out").stdout == "1 2 2 1 62"
    elf = Elf()
    assert elf.address("other_1") != elf.address("other_2")
    assert elf.address(METHODS[0]) == elf.address(METHODS[1])
    assert elf.address("same_1") == elf.address("same_2")


@pytest.mark.parametrize("compiler", ["cortex-m", "riscv"])
def test_unwind_tables_of_firmware(compiler):
    objects = [build(compiler, "a.cc", HANDLERS)]
    linked = link(objects, "--icf=safe", "--unresolved-symbols=ignore-all")
    assert folded(linked) == {"same"}
    assert linked.symbols[METHODS[0]].address == linked.symbols[METHODS[1]].address


def test_code_with_different_unwind_rules_stays_apart():
    function = '.section .text.{0}, "ax"; {0}: .cfi_startproc; nop; .cfi_def_cfa_offset {1}; ret; .cfi_endproc'  # noqa: E501
    rules = {"same_1": 16, "other_1": 24, "other_2": 32, "same_2": 16}
    source = "\n".join(function.format(*each) for each in rules.items())
    assert folded(link([compile_("a.s", source)], "--icf=all")) == {"same"}


def test_nothing_moves_out_of_its_place_in_a_script():
    stems = ["plain", "ram", "bounded", "kept", "measured", "aligned"]
    source = [
        f'.section .text.{stem}_{i}, "ax"; .globl {stem}_{i}; {stem}_{i}: mov ${n}, %eax; ret'
        for n, stem in enumerate(stems)
        for i in (1, 2)
    ]
    source.append(".section .text.aligned_2; .balign 64, 0; .section .text.aligned_1; .zero 58")
    source += [f'.section .row.{i}, "ax"; row_{i}: ret' for i in (1, 2)]
    script = b"""SECTIONS {
        .ram 0x9000 : { *(.text.ram_2) }
        .text 0x1000 : { *(.text.bounded_2) end = .; KEEP(*(.text.kept*))
                         *(.text.plain_1) *(.text*) }
        .rows : { *(.row.*) } distance = measured_2 - measured_1; }"""
    linked = link([compile_("a.s", "\n".join(source))], "--icf=all", script=script)
    assert folded(linked) == {"plain", "aligned"}
    assert linked.symbols["aligned_1"].address % 64 == 0


def test_debug_information_describes_the_code_once():
    source = "int f_1(int n) { return n * 9; }\nint f_2(int n) { return n * 9; }"
    linked = link([build("gcc", "a.c", source, "-g")], "--icf=all")
    address = linked.symbols["f_1"].address
    dwarf = Elf(linked.image).file.get_dwarf_info()
    [unit] = dwarf.iter_CUs()
    functions = [each.attributes for each in unit.iter_DIEs() if each.tag == "DW_TAG_subprogram"]
    starts = {each["DW_AT_name"].value: each["DW_AT_low_pc"].value for each in functions}
    assert starts == {b"f_1": address, b"f_2": 0}
    states = [entry.state for entry in dwarf.line_program_for_CU(unit).get_entries() if entry.state]
    assert {state.line for state in states if state.address == address} == {1, 2}


def test_what_was_folded_is_listed_and_reported():
    source = "template <int> int f(int n) { return n * 9; } template int f<1>(int); template int f<2>(int);"  # noqa: E501
    objects = [build("gcc", "a.cc", source)]
    reports = ["--report=r.json", "--report=r.html", "--keep-unique=absent"]
    linked = link(objects, "--icf=safe", "--print-icf-sections", *reports)
    theirs = run("ld.lld-22", *objects, "--icf=all", "--print-icf-sections", "-e", "0").stdout
    assert linked.listing == theirs != ""
    assert [each.code for each in linked.warnings] == ["keep-unique"]
    report = json.loads(Path("r.json").read_text())["folding"]
    [found] = report["classes"]
    assert report["saved"] == found["size"] == linked.symbols["_Z1fILi1EEii"].size
    assert found["folded"] == [{"file": "a.o", "section": ".text._Z1fILi2EEii"}]
    assert "Folded sections" in Path("r.html").read_text()


def test_a_damaged_list_of_addresses_is_refused():
    image = Path(build("clang", "a.c", TWINS)).read_bytes()
    start = Elf(image).sections[".llvm_addrsig"]["sh_offset"]
    write("a.o", image[:start] + b"\xff\x7f" + image[start + 2 :])
    with pytest.raises(fitlink.LinkError, match=r"a.o: damaged ELF file: .llvm_addrsig"):
        link(["a.o"], "--icf=safe")


def assemble_graph(functions):
    """Each function is a number, and a list of ("call" or "take", another's position)."""
    lines = []
    for i, (number, edges) in enumerate(functions):
        uses = [f"call f{to}" if how == "call" else f"lea f{to}(%rip), %rax" for how, to in edges]
        lines.append(f'.section .text.f{i}, "ax"; .globl f{i}; .type f{i}, @function; f{i}:')
        lines += [f"mov ${number}, %eax", *uses, f".size f{i}, . - f{i}"]
    return compile_("a.s", "\n".join(lines))


def coarsest_classes(functions, distinct):
    """The definition, computed slowly: split until nothing changes."""
    classes = [0] * len(functions)
    for _ in functions:
        keys = [
            (
                number,
                *(
                    (how, (to in distinct and how == "take" and f"f{to}") or classes[to])
                    for how, to in edges
                ),
            )
            for number, edges in functions
        ]
        classes = [keys.index(key) for key in keys]
    return classes


@pytest.mark.parametrize("seed", range(40))
def test_generated_call_graphs_fold_exactly_as_defined(seed):
    chance = random.Random(seed)
    size, copies = chance.randint(2, 9), chance.randint(2, 5)
    shapes = [
        [
            (chance.choice(["call"] * 6 + ["take"]), chance.randrange(size))
            for _ in range(chance.randrange(3))
        ]
        for _ in range(size)
    ]
    functions = [
        (
            int(chance.random() < 0.08),
            [(how, to + size * chance.randrange(copies)) for how, to in shape],
        )
        for shape in shapes * copies
    ]
    source = assemble_graph(functions)
    taken = {to for _, edges in functions for how, to in edges if how == "take"}
    for mode, distinct in (("all", set()), ("safe", taken)):
        classes = coarsest_classes(functions, distinct)
        members = range(len(functions))
        leaders = {classes[i]: i for i in sorted(members, key=lambda i: (i in distinct, -i))}
        linked = link([source], f"--icf={mode}", f"--threads={1 + seed % 3}")
        addresses = [linked.symbols[f"f{i}"].address for i in members]
        kept = [i if i in distinct else leaders[classes[i]] for i in members]
        assert addresses == [addresses[i] for i in kept]
        assert len(set(addresses)) == len(set(kept))


def test_a_difference_at_the_end_of_a_long_chain_is_found():
    length = 3000
    ends = [0, 0, 1]
    functions = [
        (0, [("call", chain * length + i + 1)]) if i + 1 < length else (end, [])
        for chain, end in enumerate(ends)
        for i in range(length)
    ]
    symbols = link([assemble_graph(functions)], "--icf=all").symbols
    first, second, third = (symbols[f"f{chain * length}"].address for chain in range(3))
    assert first == second != third
