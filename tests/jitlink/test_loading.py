"""`fitlink.jit` on this computer: each test calls the code that it loaded."""

import ctypes
import math
import mmap
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from linking import compile_, write
from manual import examples
from support import missing, run

import fitlink

FAR = 0x1234_0000_0000  # Over 2 GiB from the program, its libraries and the low addresses.
MODELS = {
    "gcc PIE": ("gcc", "-O2"),
    "gcc PIC": ("gcc", "-O2", "-fPIC", "-ffunction-sections", "-fdata-sections"),
    "gcc fixed": ("gcc", "-O2", "-fno-pic", "-fcommon"),
    "gcc large": ("gcc", "-O2", "-fno-pic", "-mcmodel=large"),
    "gcc large PIC": ("gcc", "-O2", "-fPIC", "-mcmodel=large"),
    "gcc no PLT": ("gcc", "-O0", "-fPIC", "-fno-plt", "-fcf-protection", "-g"),
    "clang PIE": ("clang-22", "-O2"),
    "clang fixed": ("clang-22", "-O2", "-fno-pic"),
    "clang large": ("clang-22", "-O2", "-fno-pic", "-mcmodel=large"),
}


def code(source, *flags, name="a.c", compiler=None):
    return Path(compile_(name, source, *flags, compiler=compiler)).read_bytes()


def call(loaded, name, *arguments, result=ctypes.c_long):
    function = ctypes.CFUNCTYPE(result, *[ctypes.c_long] * len(arguments))
    return function(loaded.address(name))(*arguments)


def refusal(*inputs, **options):
    with pytest.raises(fitlink.LinkError) as caught:
        fitlink.jit(inputs, **options)
    return caught.value.diagnostics[0]


def access_at(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end, access = re.split("[- ]", line, maxsplit=2)
        if int(start, 16) <= address < int(end, 16):
            return access[:3]
    return None


def python(source, **options):
    return run(sys.executable, write("main.py", "import ctypes, fitlink\n" + source), **options)


@pytest.fixture(scope="module")
def far_variable():
    library = ctypes.CDLL(None)
    library.mmap.restype = ctypes.c_void_p
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address = library.mmap(ctypes.c_void_p(FAR), ctypes.c_long(8), 3, flags, -1, ctypes.c_long(0))
    assert address == FAR
    return ctypes.c_double.from_address(address)


@pytest.mark.parametrize("model", MODELS)
def test_every_code_model_calls_the_process(model):
    source = """#include <math.h>
    #include <stdio.h>
    long count; extern int absent(void) __attribute__((weak));
    static long twice(long n) { return 2 * n; }
    long (*pointer)(long) = twice;
    double f(long n) {
        char text[32];
        count += pointer(n) + (absent ? absent() : 0);
        switch (n) {
            case 0: n = sin(count); case 1: n++; case 2: n *= 3; case 3: n += 5; case 4: n--;
        }
        return cos(n) + snprintf(text, sizeof text, "n = %ld", count);
    }"""
    compiler, *flags = MODELS[model]
    with fitlink.jit([code(source, *flags, compiler=compiler)]) as loaded:
        assert call(loaded, "f", 2, result=ctypes.c_double) == math.cos(10) + 5
        assert call(loaded, "f", 3, result=ctypes.c_double) == math.cos(7) + 6
        assert ctypes.c_long.from_address(loaded.address("count")).value == 10


@pytest.mark.parametrize("model", MODELS)
def test_a_far_variable_is_reached(model, far_variable):
    compiler, *flags = MODELS[model]
    source = "extern double bias; double cos(double); double f(long n) { return bias += cos(n); }"
    far_variable.value = 4
    with fitlink.jit([code(source, *flags, compiler=compiler)], symbols={"bias": FAR}) as loaded:
        assert call(loaded, "f", 0, result=ctypes.c_double) == far_variable.value == 5


@pytest.mark.parametrize(
    ("source", "flag"),
    [
        ("extern long a, b; long f(void) { return a + b; }", "-fPIE"),
        ("extern long a; long *f(void) { return &a; }", "-fno-pic"),
        ('extern long a; char *f(void) { a++; return "low"; }', "-fno-pic"),
    ],
)
def test_what_no_address_can_reach_is_refused(source, flag):
    problem = refusal(code(source, flag), symbols={"a": FAR, "b": FAR + (5 << 30)})
    assert problem.code == "out-of-range"
    assert problem.facts["symbol"] in ("a", "b", ".rodata")
    assert "in f" in problem.place
    assert "-fPIC" in problem.notes[-1]


def test_an_imported_function_has_the_address_of_its_default_version():
    source = """#include <math.h>
    void *stored = exp; void *taken(long n) { return exp(n) > 0 ? exp : 0; }
    double old(double); __asm__(".symver old, exp@GLIBC_2.2.5");
    void *earlier(void) { return old; }"""
    current = ctypes.cast(ctypes.CDLL("libm.so.6").exp, ctypes.c_void_p).value
    with fitlink.jit([code(source, "-fPIC")]) as loaded:
        assert call(loaded, "taken", 1) == current
        assert ctypes.c_long.from_address(loaded.address("stored")).value == current
        assert call(loaded, "earlier") not in (0, current)


def test_the_order_of_lookup():
    user = code("long labs(long); long f(void) { return labs(-1); }", "-fno-builtin")
    with fitlink.jit([user]) as loaded:
        assert call(loaded, "f") == 1
    older, newer = (fitlink.jit([code(f"long labs(long n) {{ return {n}; }}")]) for n in (2, 3))
    run("gcc", "-shared", write("l.c", "long labs(long n) { return 4; }"), "-o", "l.so")
    with older, newer:
        for options, expected in [
            ({}, 3),
            ({"modules": []}, 1),
            ({"modules": [older, newer]}, 2),
            ({"modules": [ctypes.CDLL("./l.so"), newer]}, 4),
            ({"symbols": {"labs": older.address("labs")}}, 2),
        ]:
            with fitlink.jit([user], **options) as loaded:
                assert call(loaded, "f") == expected


def test_a_missing_name_is_an_error_and_a_hidden_one_is_not_offered():
    hidden = code("long secret(void) { return 7; }", "-fvisibility=hidden")
    with fitlink.jit([hidden]) as loaded:
        assert call(loaded, "secret") == 7
        problem = refusal(code("long secret(void); long f(void) { return secret(); }"))
    assert (problem.code, problem.facts["symbol"]) == ("undefined-symbol", "secret")


def test_a_module_stays_while_another_needs_it():
    provider = fitlink.jit([code("long base = 40; long two(void) { return 2; }")])
    user = fitlink.jit([code("extern long base, two(void); long f() { return base + two(); }")])
    address = provider.address("two")
    provider.close()
    assert call(user, "f") == 42
    assert refusal(code("long two(void); long g() { return two(); }")).code == "undefined-symbol"
    user.close()
    assert access_at(address) != "r-x"


def test_archives_paths_and_named_sections():
    member = compile_("b.c", 'long b __attribute__((section("list"))) = 5;')
    run("ar", "rc", "libb.a", member, compile_("unused.c", "void absent(); void u() { absent(); }"))
    source = """extern long b, __start_list[], __stop_list[];
    long a __attribute__((section("list"))) = 4, wide __attribute__((aligned(1 << 16)));
    __attribute__((section("kernels"))) long f(void) {
        return (__stop_list - __start_list) * 100 + __start_list[0] * 10 + b; }"""
    with fitlink.jit([Path(compile_("a.c", source)), "libb.a"]) as loaded:
        assert call(loaded, "f") == 245
        assert loaded.address("wide") % (1 << 16) == 0
        assert set(loaded.symbols) == {"a", "b", "f", "wide"}


def test_each_kind_of_memory_has_only_its_own_access():
    source = "int f() {} const int constant = 1; int (*const table)() = f; int data = 1, zeros;"
    with fitlink.jit([code(source, "-fPIC")]) as loaded:
        found = {name: access_at(address) for name, address in loaded.symbols.items()}
    assert found == {"f": "r-x", "constant": "r--", "table": "r--", "data": "rw-", "zeros": "rw-"}


def test_ifuncs_are_resolved():
    source = """long labs(long);
    static long one(void) { return 1; } static long two(void) { return 2; }
    static void *choose(void) { return labs(-2) == 2 ? two : one; }
    long called(void) __attribute__((ifunc("choose")));
    long uncalled(void) __attribute__((ifunc("choose")));
    long f(void) { return called() + 1; }"""
    with fitlink.jit([code(source, "-fno-builtin")]) as loaded:
        assert [call(loaded, name) for name in ("f", "called", "uncalled")] == [3, 2, 2]


LIFE = """#include <cstdlib>
#include <string>
#include <unistd.h>
static void say(const std::string &text) { if (write(1, text.data(), text.size()) < 0) abort(); }
__attribute__((constructor(102))) static void second() { say("2"); }
__attribute__((constructor(101))) static void first() { say("1"); }
__attribute__((destructor(101))) static void last() { say("7"); }
__attribute__((destructor)) static void earlier() { say("6"); }
struct Object { Object() { say("3"); atexit([] { say("5"); }); }
    ~Object() { say("4"); } } object;"""


def test_constructors_and_destructors_run_at_close_or_at_exit():
    compile_("life.cc", LIFE, "-fPIC")
    steps = 'fitlink.jit(["life.o"]).close(); print(end="|", flush=True); fitlink.jit(["life.o"])'
    assert python(steps).stdout == "1234567|1234567"


@pytest.mark.parametrize("compiler", [("g++",), ("clang++-22", "-fPIC")])
def test_exceptions_unwind_through_loaded_code(compiler):
    thrower = """#include <stdexcept>
    extern "C" void fail() { throw std::runtime_error("*"); }"""
    catcher = """#include <stdexcept>
    extern "C" void middle();
    extern "C" long f() {
        try { middle(); } catch (std::exception &e) { return *e.what(); }
        return 0;
    }"""
    compile_("thrower.cc", thrower, *compiler[1:], compiler=compiler[0])
    compile_("middle.c", "void fail(void); void middle(void) { fail(); }")
    compile_("catcher.cc", catcher, *compiler[1:], compiler=compiler[0])
    steps = """for _ in range(3):
    with fitlink.jit(["thrower.o"]), fitlink.jit(["middle.o"]), fitlink.jit(["catcher.o"]) as last:
        print(ctypes.CFUNCTYPE(ctypes.c_long)(last.address("f"))())"""
    assert python(steps).stdout.split() == ["42"] * 3


@pytest.mark.parametrize(
    ("name", "source", "complaint"),
    [
        ("a.c", "__thread int depth; int f() { return depth; }", "depth is thread-local"),
        ("a.c", "static __thread int depth; int f() { return depth++; }", "depth is thread-local"),
        ("a.c", "extern __thread int errno; int f() { return errno; }", "errno is thread-local"),
        ("a.s", '.section .both, "awx"; ret', ".both is both writable and executable"),
        ("a.c", "extern int errno; int f() { return errno; }", "errno is thread-local"),
        ("a.c", '__attribute__((section(".init"))) void f() {}', ".init has a function of its own"),
        ("a.s", '.section .preinit_array, "aw"; .quad 0', "only a program may have"),
        ("a.s", '.section .note.GNU-stack, "x"', "needs an executable stack"),
        ("a.s", '.section z, "ax", @nobits; .zero 4', "no place for z"),
    ],
)
def test_what_cannot_work_is_refused(name, source, complaint):
    assert complaint in refusal(code(source, name=name)).message


def test_a_librarys_thread_local_variable_is_not_taken_for_a_plain_one():
    source = write("l.c", "__thread int first, depth; int plain = 7;")
    run("gcc", "-shared", "-fPIC", source, "-o", "l.so")
    modules = [ctypes.CDLL(Path("l.so").resolve())]
    user = "extern int NAME; long f(void) { return NAME; }"
    assert refusal(code(user, "-DNAME=depth"), modules=modules).facts["symbol"] == "depth"
    with fitlink.jit([code(user, "-DNAME=plain")], modules=modules) as loaded:
        assert call(loaded, "f") == 7


@pytest.mark.parametrize("debug", [False, True])
def test_init_and_fini_run_outside_the_arrays(debug):
    source = r"""extern char *next;
    void init(void) { *next++ = (long)__builtin_frame_address(0) % 16 ? '!' : 'i'; }
    void fini(void) { *next++ = 'f'; }
    __attribute__((constructor)) void construct(void) { *next++ = 'c'; }
    __attribute__((destructor)) void destroy(void) { *next++ = 'd'; }
    asm(".section .init; call init; .section .fini; call fini; .text");"""
    inputs = [code(source), code(".section .init; .p2align 5; call init", name="b.s")]
    steps = ctypes.create_string_buffer(8)
    pointer = ctypes.c_void_p(ctypes.addressof(steps))
    with fitlink.jit(inputs, symbols={"next": ctypes.addressof(pointer)}, debug=debug):
        assert steps.value == b"iic"
    assert steps.value == b"iicdf"


def test_require_takes_members_from_an_archive():
    members = [compile_(f"{name}.c", f"long {name}(void) {{ return 7; }}") for name in "fg"]
    run("ar", "rc", "l.a", *members)
    with fitlink.jit(["l.a"], require=["f"]) as loaded:
        assert (call(loaded, "f"), list(loaded.symbols)) == (7, ["f"])
    assert refusal("l.a", require=["puts"]).message == "undefined symbol: puts"
    with pytest.raises(TypeError, match="require"):
        fitlink.jit(["l.a"], require="f")


def test_other_inputs_are_refused():
    source = "int f(void) { return 1; }"
    run("gcc", "-shared", write("l.c", source), "-o", "l.so")
    assert "shared library" in refusal("l.so").message
    assert "bytecode" in refusal(code(source, "-flto")).message
    assert "bytecode" in refusal(code(source, "-flto", compiler="clang-22")).message
    assert "AArch64" in refusal(code(source, "--target=aarch64", compiler="clang-22")).message
    assert "no script" in refusal(code(source), b"f = 1;").message
    assert refusal(code(source)[:100]).code == "damaged-input"
    assert refusal().code == "no-input"


@pytest.mark.parametrize(
    ("arguments", "failure", "name"),
    [
        ({"inputs": b"\x7fELF"}, TypeError, "inputs"),
        ({"symbols": ["a"]}, TypeError, "symbols"),
        ({"symbols": {b"a": 1}}, TypeError, "symbols"),
        ({"symbols": {"a": None}}, TypeError, "symbols"),
        ({"symbols": {"a": -1}}, ValueError, "symbols"),
        ({"modules": ctypes.CDLL(None)}, TypeError, "modules"),
        ({"modules": ["m"]}, TypeError, "modules"),
    ],
)
def test_a_wrong_argument_is_named(arguments, failure, name):
    with pytest.raises(failure, match=name):
        fitlink.jit(**{"inputs": [], **arguments})


def test_the_result_before_and_after_closing():
    with fitlink.jit([code("int f;")]) as loaded:
        assert repr(loaded) == "<Loaded: f>"
        with pytest.raises(KeyError):
            loaded.address("g")
    loaded.close()
    assert repr(loaded) == "<Loaded: closed>"
    with pytest.raises(ValueError, match="closed"):
        loaded.address("f")
    with pytest.raises(ValueError, match="modules"):
        fitlink.jit([], modules=[loaded])


def test_loads_in_threads_leak_nothing():
    source = """#include <vector>
    extern "C" long shared(); static std::vector<long> kept(1000, 1);
    extern "C" long f() { try { throw kept[9]; } catch (long n) { return n + shared(); } }"""
    compile_("user.cc", source, "-fPIC", "-O2")
    compile_("shared.c", "long shared(void) { return 2; }")
    compile_("bad.s", "mov $shared, %eax")
    steps = """import concurrent.futures, gc, sys
gc.disable()
class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]
mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Heap
def load(number):
    with fitlink.jit(["shared.o"]), fitlink.jit(["user.o"], debug=number % 8 == 0) as loaded:
        assert ctypes.CFUNCTYPE(ctypes.c_long)(loaded.address("f"))() == 3
        try:
            fitlink.jit(["bad.o"]) if number % 8 == 1 else None
        except fitlink.LinkError:
            pass
def after(count):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for start in range(0, count, 50):
            list(pool.map(load, range(start, start + 50)))
    mapped = [line.split() for line in open("/proc/self/maps")]
    code = [line for line in mapped if len(line) == 5 and "x" in line[1]]
    print(len(code), mallinfo().used, sys.getallocatedblocks(), len(mapped))
after(100)
after(400)"""
    before, after = (list(map(int, line.split())) for line in python(steps).stdout.splitlines())
    assert after[0] == before[0]
    assert after[1] < before[1] + 16_000
    assert after[2] < before[2] + 300
    assert after[3] < before[3] + 20


def test_gdb_sees_functions_and_lines():
    source = "long inner(long n) {\n return n + 1; }\nlong f(void) { return inner(41); }"
    compile_("kernel.c", source, "-g")
    steps = """import ctypes, fitlink
others = [fitlink.jit(["kernel.o"], debug=True) for _ in range(3)]
for number in (1, 2, 0):
    others[number].close()
with fitlink.jit(["kernel.o"], debug=True) as loaded:
    ctypes.CFUNCTYPE(None)(loaded.address("f"))()"""
    commands = [
        "set breakpoint pending on",
        "break inner",
        "run",
        "bt 2",
        "info breakpoints",
    ]
    words = [word for command in commands for word in ("-ex", command)]
    shown = run("gdb", "-batch", "-nx", *words, "--args", sys.executable, "-c", steps).stdout
    assert re.search(r"#0 +inner \(n=41\) at kernel.c:2\n#1 .* in f \(\) at kernel.c:3", shown)
    assert "<MULTIPLE>" not in shown


def test_perf_gets_a_map_whose_addresses_are_not_used_again():
    compile_("a.cc", 'static int own(int n) { return n; } extern "C" int f() { return own(1); }')
    steps = """import os
path = f"/tmp/perf-{os.getpid()}.map"
for _ in range(2):
    with fitlink.jit(["a.o"], perf=True) as loaded:
        print(f"{loaded.address('f'):x}")
print(open(path).read())
os.remove(path)"""
    first, second, *lines = python(steps).stdout.strip().splitlines()
    rows = [line.split() for line in lines]
    assert first != second
    assert [row[0] for row in rows if row[2] == "f"] == [first, second]
    assert [int(row[1], 16) > 0 for row in rows if row[2] == "own(int)"] == [True, True]


def test_perfs_map_is_not_written_through_a_symbolic_link():
    compile_("a.c", "int f(void) { return 1; }")
    write("mine", "kept")
    steps = """import os
path = f"/tmp/perf-{os.getpid()}.map"
os.symlink(os.path.abspath("mine"), path)
try:
    fitlink.jit(["a.o"], perf=True)
except fitlink.LinkError as failure:
    print(path in str(failure))
finally:
    os.remove(path)"""
    assert python(steps).stdout == "True\n"
    assert Path("mine").read_text().strip() == "kept"


@pytest.mark.parametrize(
    "settings", [{}, {"reloc": "pic", "codemodel": "small"}, {"codemodel": "small"}]
)
def test_llvmlite(settings):
    steps = f"""import llvmlite.binding as llvm
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
module = llvm.parse_assembly('''
@bias = external global double
declare double @cos(double)
define double @f(double %x) {{
  %bias = load double, ptr @bias
  %cos = call double @cos(double %x)
  %sum = fadd double %bias, %cos
  %result = fmul double %sum, 1.5
  ret double %result
}}''')
code = llvm.Target.from_default_triple().create_target_machine(**{settings}).emit_object(module)
bias = ctypes.c_double(3)
with fitlink.jit([code], symbols={{"bias": ctypes.addressof(bias)}}) as loaded:
    print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(loaded.address("f"))(0))"""
    find_spec("llvmlite") or missing("llvmlite")
    assert python(steps).stdout == "6.0\n"


def test_the_manual():
    find_spec("tvm") or missing("apache-tvm")
    compile_("kernel.c", "extern double bias; double f(int n) { return n + bias; }")
    shown = run(sys.executable, "-c", "\n".join(examples("docs/jit.md", "python"))).stdout
    assert shown == "2.5\n[1. 1. 1. 1.]\n"
