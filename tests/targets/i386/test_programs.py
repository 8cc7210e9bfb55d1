"""Programs for i386 Linux, linked through the compiler driver and run under qemu."""

from pathlib import Path

import pytest
from linking import Elf, drive, ld, write
from manual import examples, shell
from support import command, run
from targets.i386.tools import CLANG, GCC, assemble, build, emulate

THEIRS = """
__thread int theirs = 10;
static __thread int first = 20, second[300] = {[299] = 30};
int sum(void) { return theirs++ + first++ + second[299]++; }
"""
OURS = """
int printf(const char *, ...), sum(void);
extern __thread int theirs;
__thread int ours = 1;
static __thread int left = 2, right;
int main(void) {
    for (volatile int i = 0; i < 2; i++)
        theirs++, ours++, left++, right++, printf("%d %d %d %d ", sum(), ours, left, right);
}
"""


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ([GCC], "-fPIC"),
        ([GCC], "-fPIC -fno-plt"),
        ([GCC], "-fPIC -mtls-dialect=gnu2"),
        ([GCC], "-fPIC -ftls-model=initial-exec"),
        ([GCC], "-fno-pie -ftls-model=initial-exec"),
        (CLANG, "-fPIC -fno-plt"),
    ],
)
def test_each_model_of_thread_local_data(compiler, flags):
    main = build("ours.c", OURS, "-O1", *flags.split(), compiler=compiler)
    library = build("theirs.c", THEIRS, "-O1", *flags.split(), "-fPIC", compiler=compiler)
    drive("-shared", library, compiler=GCC, output="theirs.so")
    for words in (["-static", library], ["-pie" if "PIC" in flags else "-no-pie", "./theirs.so"]):
        drive(main, *words, compiler=GCC)
        assert emulate() == "61 2 3 1 65 3 4 2 "


SEQUENCES = [  # Each leaves the variable's address in %eax.
    "lea X@tlsgd(%ebx), %eax; call ___tls_get_addr@plt; nop",
    "lea X@tlsgd(,%ebx,1), %eax; call *___tls_get_addr@got(%ebx)",
    "mov %ebx, %edx; lea X@tlsgd(%edx), %eax; call *___tls_get_addr@got(%edx)",
    "lea X@tlsdesc(%ebx), %ecx; mov %ecx, %eax; call *X@tlscall(%eax); add %gs:0, %eax",
    "mov %gs:0, %eax; add X@gotntpoff(%ebx), %eax",
    "push X@gotntpoff(%ebx); pop %eax; add %gs:0, %eax",
    "mov %gs:0, %eax; sub X@gottpoff(%ebx), %eax",
    "mov X@indntpoff, %eax; add %gs:0, %eax",
    "mov X@indntpoff, %edx; mov %gs:0, %eax; add %edx, %eax",
    "mov %gs:0, %eax; add X@indntpoff, %eax",
]
LOCAL_SEQUENCES = [
    "mov %gs:0, %eax; sub $X@tpoff, %eax",
    "mov X@gottpoff(%ebx), %ecx; mov %gs:0, %eax; sub %ecx, %eax",
    "mov %gs:0, %eax; lea X@ntpoff+4(%eax), %eax; sub $4, %eax",
]
FIND_GOT = "call 1f; 1: pop %ebx; add $_GLOBAL_OFFSET_TABLE_ + (. - 1b), %ebx"


@pytest.mark.parametrize("home", ["program", "library", "both"])
def test_sequences_that_only_assembly_has(home):
    """With "both", the code is in a library too, so that nothing is relaxed."""
    sequences = SEQUENCES + LOCAL_SEQUENCES * (home == "program")
    body = "\n".join(f"{each}; add (%eax), %esi" for each in sequences)
    source = f".globl total; total: push %ebx; push %esi; push %esi; xor %esi, %esi; {FIND_GOT}\n"
    code = assemble(source + body + "\nmov %esi, %eax; pop %esi; pop %esi; pop %ebx; ret")
    data = build("data.c", "__thread int before = 1000, X = 7, after = 1000;", "-fPIC")
    main = build("main.c", "int total(void); int main(void) { return total(); }")
    shared = {"program": [], "library": [data], "both": [code, data]}[home]
    drive("-shared", assemble("", "empty"), *shared, compiler=GCC, output="lib.so")
    drive(main, *(each for each in (code, data) if each not in shared), "./lib.so", compiler=GCC)
    emulate(status=7 * len(sequences))


IFUNCS = """
int printf(const char *, ...), apply(int (*)(int)); char *getenv(const char *);
static int twice(int n) { return 2 * n; }
static void *resolve(void) { return ASKS ? 0 : twice; }
static int chosen(int) __attribute__((ifunc("resolve")));
int (*volatile stored)(int) = chosen;
int main(void) { printf("%d %d %d %d", chosen(1), apply(chosen), apply(stored), stored == chosen); }
"""
# A caller in another module has another GOT in %ebx, if it has any.
APPLY = """
    .globl apply; .type apply, @function
    apply: push %ebx; xor %ebx, %ebx; push $0; push $21; call *16(%esp); add $8, %esp; pop %ebx; ret
"""


@pytest.mark.parametrize("kind", ["-static", "-static-pie", "-no-pie", "-pie", "-shared"])
def test_a_pointer_to_an_ifunc_works_anywhere(kind):
    asks = "0" if "static" in kind else 'getenv("ABSENT")'  # A resolver may call through the PLT.
    model = "-fno-pie" if kind in ("-static", "-no-pie") else "-fPIC"
    objects = build("main.c", IFUNCS, "-O1", model, f"-DASKS={asks}"), assemble(APPLY)
    drive(kind, *objects, compiler=GCC)
    if kind == "-shared":
        drive(f"./{Path('out').rename('main.so')}", compiler=GCC)
    assert emulate() == "2 42 42 1"


@pytest.mark.parametrize("visibility", ["", ".hidden absent"])
def test_a_missing_weak_symbol_is_zero_wherever_the_got_is(visibility):
    source = f""".globl main; .weak absent; {visibility}
        main: push %ebx; {FIND_GOT}; lea absent@gotoff(%ebx), %eax; pop %ebx
        test %eax, %eax; sete %al; ret"""
    drive("-pie", assemble(source), compiler=GCC)
    emulate(status=1)


def test_code_that_is_not_position_independent_points_at_an_ifunc():
    source = """.globl main; .type chosen, @gnu_indirect_function
        main: mov $chosen, %eax; jmp *%eax
        chosen: mov $answer, %eax; ret; answer: mov $42, %eax; ret"""
    assert "read-only section" in drive("-pie", assemble(source), compiler=GCC).stderr
    emulate(status=42)


LIBRARY = """
int puts(const char *), counter = 5, table[3] = {1, 2, 3}, *last = table + 2;
__attribute__((weak)) int hook(void) { return 0; }
int sum(void) { return counter + *last + hook(); }
int (*pointer)(void) = sum;
"""
USER = """
int printf(const char *, ...), sum(void), absent(void) __attribute__((weak));
extern int counter, table[], (*pointer)(void);
int *middle = table + 1;
int hook(void) { return 100; }
int main(void) {
    counter++, middle[1]++;
    printf("%d %d %d", sum(), pointer == sum, absent ? absent() : 7);
}
"""


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-fno-pie", "-no-pie"),
        ("-fno-pie -fno-plt", "-no-pie"),
        ("-fno-pie", "-pie -Wl,-z,notext"),
        ("-fPIC", "-pie -Wl,-z,now,-z,pack-relative-relocs"),
        ("-fPIC -fno-plt", "-pie -Wl,--no-relax"),
        ("-fPIC -ffunction-sections", "-pie -Wl,--gc-sections,--icf=all,--emit-relocs"),
        ("-fPIC -fcf-protection", "-pie -Wl,-z,ibt"),
        ("-fno-pie -fcf-protection", "-no-pie -Wl,-z,ibtplt"),
    ],
)
def test_a_program_and_a_library_share_symbols(flags, words):
    """The library is compiled as the program is, so some need text relocations."""
    library_flags = flags.replace("-fno-pie -fno-plt", "-fPIC").split()
    drive("-shared", build("a.c", LIBRARY, "-O1", *library_flags), compiler=GCC, output="a.so")
    drive(build("user.c", USER, "-O1", *flags.split()), "./a.so", *words.split(), compiler=GCC)
    assert emulate() == "110 1 7"
    assert bool(Elf("a.so").tags("DT_TEXTREL")) == ("-fno-pie" in library_flags)
    assert bool(Elf().tags("DT_TEXTREL")) == ("notext" in words)


@pytest.mark.parametrize("flags", ["-fno-pie", "-fPIC", "-fPIC -mtls-dialect=gnu2"])
def test_a_partial_link_can_be_finished_by_either_linker(flags):
    objects = [
        build(*each, "-O1", "-g", *flags.split()) for each in (("a.c", THEIRS), ("b.c", OURS))
    ]
    ld("-r", *objects, "-o", "both.o")
    drive("-no-pie", "both.o", compiler=GCC)
    assert emulate() == "61 2 3 1 65 3 4 2 "
    run(GCC, "-no-pie", "both.o", "-o", "out")
    assert emulate() == "61 2 3 1 65 3 4 2 "


def test_the_manuals_example():
    write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }')
    shell(*examples("docs/i386.md", "sh"))
    assert b"Linker: fitlink" in Path("hello").rename("out").read_bytes()
    assert emulate() == "hello\n"


def test_a_packed_blob_registers_itself():
    Path("blob").write_bytes(b"payload\0")
    words = "--symbol name --register note --target i686-linux-gnu -o blob.o"
    command("pack", "blob", *words.split())
    source = """int printf(const char *, ...); int main(void) {}
        void note(char *name, char *blob) { printf("%s %s", name, blob); }"""
    drive(build("main.c", source), "blob.o", "-Wl,-z,text", compiler=GCC)
    assert emulate() == "name payload"
