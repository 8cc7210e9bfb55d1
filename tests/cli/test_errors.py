"""What is refused, and how the refusal reads."""

from pathlib import Path

import pytest
from linking import compile_, drive, ld, write
from support import run

import fitlink

START = ".globl _start\n_start: mov $60, %eax\nmov $7, %edi\nsyscall"


def refusal(*arguments):
    message = ld(*arguments, "-o", "out", status=1).stderr
    assert not Path("out").exists()
    return message


def test_an_undefined_symbol_is_placed_and_a_spelling_offered():
    source = "namespace n { int compute(int); }\nint caller() {\n  return n::compute(1);\n}"
    near = compile_("b.cc", "namespace n { int computa(int) { return 0; } }")
    message = refusal("-e0", compile_("a.cc", source, "-g"), near)
    assert "undefined symbol: n::compute(int)" in message
    assert "referenced by a.o, in caller(), at a.cc:3" in message
    assert "did you mean n::computa(int), defined in b.o?" in message


@pytest.mark.parametrize(
    "compiler",
    [
        ["riscv64-unknown-elf-gcc", "-march=rv32imac", "-mabi=ilp32", "-O2"],
        ["riscv64-unknown-elf-gcc", "-gdwarf-4", "-ffunction-sections"],
        ["clang-22", "--target=riscv32-unknown-elf", "-O2"],
    ],
)
def test_the_line_is_found_where_relocations_give_the_distances(compiler):
    source = """void near(void), first(void), second(void);
        int before(int n) { near(); return n + 1; }
        int caller(int n) {
          first();
          near();
          second();
          return n;
        }"""
    message = refusal("-e0", compile_("a.c", source, "-g", *compiler[1:], compiler=compiler[0]))
    assert "first\n  referenced by a.o, in caller, at a.c:4" in message
    assert "second\n  referenced by a.o, in caller, at a.c:6" in message


def test_a_missing_extern_c_is_pointed_out():
    caller = compile_("a.cc", "void f(); void g() { f(); }")
    assert 'extern "C"' in refusal("-e0", caller, compile_("b.c", "void f(void) {}"))


def test_a_duplicate_names_both_definitions():
    run("ar", "rcs", "lib.a", compile_("b.c", "\nvoid twice(void) {}", "-g"))
    message = refusal(compile_("a.c", "void twice(void) {}", "-g"), "--whole-archive", "lib.a")
    assert "duplicate symbol: twice" in message
    assert "a.c:1" in message
    assert "lib.a(b.o)" in message


def test_errors_reach_python_as_data():
    with pytest.raises(fitlink.LinkError) as caught:
        fitlink.link([compile_("a.s", ".globl _start\n_start: call gone")])
    [diagnostic] = caught.value.diagnostics
    assert (diagnostic.code, diagnostic.facts) == (
        "undefined-symbol",
        {"symbol": "gone", "files": ["a.o"]},
    )


def test_a_foreign_object_names_both_machines():
    arm = compile_("arm.c", "int x;", compiler="arm-none-eabi-gcc")
    assert "arm.o: built for 32-bit Arm, but a.o is for 64-bit x86-64" in refusal(
        compile_("a.s", START), arm
    )


def test_every_truncation_of_an_object_names_it():
    data = Path(compile_("a.s", START)).read_bytes()
    for size in range(4, len(data)):
        with pytest.raises(fitlink.LinkError, match=r"<input 0>: damaged ELF file"):
            fitlink.link([data[:size]])


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--gc-sectoins", "did you mean --gc-sections?"),
        ("-zbogus", "unknown option -z bogus"),
        ("--hash-style=fast", "expected one of sysv, gnu, both"),
        ("-lnothing", "cannot find -lnothing"),
        ("absent.o", "absent.o: cannot read: No such file"),
        ("@absent", "absent: cannot read"),
        (".", "cannot read: Is a directory"),
        ("--kernel=k", "ELF inputs cannot be combined with --kernel=k"),
    ],
)
def test_bad_arguments(word, message):
    assert message in refusal(compile_("a.s", START), word)


def test_code_that_is_not_position_independent():
    source = compile_("a.c", "int x; int *f(void) { return &x; }", "-fno-pic")
    assert "recompile with -fPIC" in refusal("-shared", source)


def test_a_library_with_an_unmet_need():
    drive(write("l.c", "void gone(void); void f(void) { gone(); }"), "-shared", output="libl.so")
    failed = drive(write("m.c", "void f(void); int main() { f(); }"), "./libl.so", status=1)
    assert "undefined symbol: gone\n  referenced by ./libl.so" in failed.stderr


@pytest.mark.parametrize(
    "text",
    [
        b"'my a.o' -e \"_start\"\n",
        b"my\\ a.o\r\n\r\n-e\t_start\r\n",
        b"\xef\xbb\xbf@inner",
    ],
)
def test_response_files(text):
    compile_("my a.s", START)
    write("inner", '"my a.o"')
    ld("@" + write("arguments", text), "-o", "out")
    run("./out", status=7)


def test_a_response_file_in_utf_16():
    message = refusal("@" + write("wide", "a.o".encode("utf-16")))
    assert "wide: this response file is in UTF-16" in message


def test_a_response_file_that_names_itself():
    assert "name itself" in refusal("@" + write("loop", "@loop"))


def test_a_path_that_is_not_utf_8():
    name = b"caf\xe9.o"
    write(name.decode(errors="surrogateescape"), Path(compile_("a.s", START)).read_bytes())
    ld(name, "-o", b"\xff")
    run("sh", "-c", b"./\xff", status=7)
    assert "caf\\xe9.o" in refusal(name, name)


def test_a_thin_archive_whose_member_has_a_zero_in_its_name():
    run("ar", "rcT", "thin.a", compile_("member.s", START))
    write("thin.a", Path("thin.a").read_bytes().replace(b"member", b"mem\0er"))
    assert "holds a zero byte" in refusal("--whole-archive", "thin.a")
