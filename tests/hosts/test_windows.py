"""What differs on Windows: paths, response files, open files and launchers. No compiler is used."""

import mmap
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ENVIRONMENT, command, run

import fitlink
from fitlink.elf import constants as elf
from fitlink.elf.object_writer import Machine, ObjectWriter
from fitlink.model.options import Options
from fitlink.model.options.arguments import parse_arguments
from fitlink.native import host

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="it is about Windows")

EM_X86_64, EM_RISCV = 62, 243
FOLDER = "my prøjekt 工程"
FLAT = ["--oformat=binary", "-e", "0"]
SCRIPT = "SECTIONS { .data : { %s *(.data) } }"


def write_object(path, data, machine=EM_X86_64):
    """An object whose bytes are `data`, which is also the name of their symbol."""
    writer = ObjectWriter(Machine(machine, 8))
    section = writer.add_section(b".data", elf.SHF_ALLOC | elf.SHF_WRITE, 1, data)
    writer.add_symbol(data[:20], section)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(writer.to_bytes())
    return os.path.abspath(path)


def write_thin_archive(path, member):
    def header(name, size):
        return b"%-48s%-10d`\n" % (name, size)

    names = member + b"/\n" + b"\n" * (len(member) % 2)
    Path(path).write_bytes(b"!<thin>\n" + header(b"//", len(names)) + names + header(b"/0", 0))


def ld(*arguments, **options):
    return command("link", *FLAT, *arguments, encoding="utf-8", **options)


def linked(*arguments, rules=""):
    Path("flat.ld").write_text(SCRIPT % rules, "utf-8")
    ld("-T", "flat.ld", *arguments, "-o", "out")
    return Path("out").read_bytes()


def parsed(text):
    Path("link.rsp").write_bytes(text)
    parse_arguments([b"@link.rsp"], options := Options())
    return options.arguments


def test_a_response_file_with_windows_paths_and_crlf_in_an_awkward_folder():
    first, second = write_object(f"{FOLDER}/a.o", b"one"), write_object(f"{FOLDER}/b/n.o", b"two")
    Path(FOLDER, "flat.ld").write_text(SCRIPT % "")
    output = os.path.abspath(f"{FOLDER}/it's é.bin")
    lines = [f'"{first}"', r"b\n.o", r"-T .\flat.ld", f'-o "{output}"', "-Map=-", ""]
    Path(FOLDER, "link.rsp").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    listing = ld("@" + os.path.abspath(f"{FOLDER}/link.rsp"), cwd=Path(second).parents[1]).stdout
    assert Path(output).read_bytes() == b"onetwo"
    assert f"{Path(first).as_posix()}\n" in listing
    assert " b/n.o\n" in listing


def test_gcc_doubles_backslashes_and_writes_in_the_local_code_page():
    letter = b"\xe9".decode("mbcs", "replace")
    if letter == "\ufffd":
        pytest.skip("this code page has no such letter")
    write_object(f"caf{letter} x/a.o", b"one")
    Path("link.rsp").write_bytes(b".\\\\caf\xe9\\ x\\\\a.o\r\n")
    assert linked("@link.rsp") == b"one"


@given(st.lists(st.text("ab\\ \"'é", min_size=1, max_size=8), max_size=4))
def test_both_kinds_of_quoting_give_back_the_words(words):
    words = [r"C:\a.o", *words]
    escaped = ("".join("\\" * (letter in "\\ \"'") + letter for letter in each) for each in words)
    for text in (subprocess.list2cmdline(words), "\r\n".join(escaped)):
        assert parsed(text.encode()) == [word.encode() for word in words]


def test_the_paths_of_a_script():
    folder = os.path.dirname(write_object("lib dir/a.o", b"one"))
    second = write_object("objects/b.o", b"two")
    write_object("objects/c.o", b"three")
    Path("objects/more.ld").write_text(r"INPUT(..\objects\c.o)")
    text = f'SEARCH_DIR("{folder}") INPUT(a.o "{second}") INCLUDE .\\inner.ld'
    Path("inner.ld").write_text(SCRIPT % "" + r" OUTPUT(objects\out)")
    Path("outer.ld").write_text(text, "utf-8")
    ld("-T", "outer.ld", os.path.abspath("objects/more.ld"))
    assert Path("objects/out").read_bytes() == b"onetwothree"


@pytest.mark.parametrize(
    "rule",
    [
        "*/drivers/*(.data)",
        r"*\drivers\*(.data)",
        r"*\\drivers\\*(.data)",
        r"*[\\/]drivers[\\/]*(.data)",
        r"*(EXCLUDE_FILE(*\app\*) .data)",
        r"drivers\b.o(.data)",
        r"DRIVERS\B.O(.data)",
        r'"{here}\drivers\b.o"(.data)',
        r'"{here}\drivers\*.o"(.data)',
    ],
)
def test_a_rule_finds_its_file_whichever_way_the_slashes_lean(rule):
    objects = write_object("app/a.o", b"one"), write_object("drivers/b.o", b"two")
    assert linked(*objects, rules=rule.format(here=os.getcwd())) == b"twoone"


@pytest.mark.parametrize("pattern", [r"drivers\b.o", r"*\b.o", r"drivers\\*", "drivers/b.o"])
def test_a_file_is_excluded_from_shrinking_whichever_way_the_slashes_lean(pattern):
    write_object("drivers/b.o", b"two", EM_RISCV)
    words = ["-etwo", f"--shrink-exclude={pattern}", r"--shrink-exclude=app\*"]
    (warning,) = fitlink.link([r"drivers\b.o"], shrink=["fold"], args=words).warnings
    assert warning.message.endswith(r"matches app\*")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_thin_archives(is_absolute):
    first, member = write_object("a.o", b"one"), write_object("lib/sub/b.o", b"two")
    write_thin_archive("lib/libb.a", member.encode() if is_absolute else rb"sub\b.o")
    rule = f'"{os.getcwd()}\\lib\\libb.a:*sub/b.o"(.data)'
    search = "-L" + os.path.abspath("lib")
    assert linked(first, search, "--whole-archive", "-lb", rules=rule) == b"twoone"


def test_a_script_in_the_sysroot_names_files_in_it():
    write_object("root/lib/a.o", b"one")
    Path("root/lib/libc.so").write_text("INPUT(/lib/a.o)")
    assert linked(f"--sysroot={os.getcwd()}\\root\\", r"-L=\lib", "-lc") == b"one"


def test_a_path_for_the_target_is_kept_as_it_is():
    image = fitlink.link([write_object("a.o", b"one")], args=["-shared", "-rpath", r"/x\y"]).image
    assert rb"/x\y" in bytes(image)


def test_a_dependency_file_has_slashes_and_plain_drives():
    path = write_object("my dir/a.o", b"one")
    linked(path, "--dependency-file=out.d")
    name = Path(path).as_posix().replace(" ", "\\ ")
    text = Path("out.d").read_bytes().decode()
    assert text == f"out: \\\n  flat.ld \\\n  {name}\n\nflat.ld:\n\n{name}:\n"


def test_a_map_with_backslashes_names_the_same_objects():
    write_object("sub/a.o", b"one")
    ld("sub/a.o", "--oformat=elf64-x86-64", "-o", "out", "-Map=out.map")
    Path("out.map").write_text(Path("out.map").read_text().replace("sub/", "sub\\"))
    table = command("size", "out", "--map=out.map", "--by=object", "--csv").stdout
    assert "out,object,sub/a.o," in table


def test_a_reproducer_repeats_the_link():
    linked(write_object("sub/a.o", b"one"), "--reproduce=case.tar")
    shutil.rmtree("sub")
    with tarfile.open("case.tar") as archive:
        assert not any(":" in name or "\\" in name for name in archive.getnames())
        archive.extractall(filter="data")
    command("link", "@response.txt", cwd="case")
    assert Path("case/out").read_bytes() == b"one"


@pytest.mark.parametrize("prefix", ["", "\\\\?\\"])
def test_paths_of_more_than_259_letters(prefix):
    folder = os.path.abspath("\\".join(["a-long-name-" * 8] * 4))
    extended = Path("\\\\?\\" + folder)
    write_object(extended / "a.o", b"one")
    (extended / "flat.ld").write_text(SCRIPT % "")
    start = prefix + folder
    outputs = ["-o", f"{start}\\out", f"--dependency-file={start}\\out.d"]
    ld(f"{start}\\a.o", f"-L{start}", "-Tflat.ld", *outputs)
    assert (extended / "out").read_bytes() == b"one"
    assert f"{Path(folder).as_posix()}/a.o:" in (extended / "out.d").read_text("utf-8")


@pytest.mark.parametrize(
    ("given", "kept", "opened"),
    [
        (r"C:\a\..\b", "C:/a/../b", r"\\?\C:\b"),
        (r"\\?\C:\a\b", "C:/a/b", r"\\?\C:\a\b"),
        (r"\\server\share\a", "//server/share/a", r"\\?\UNC\server\share\a"),
        (r"\\?\UNC\server\share\a", "//server/share/a", r"\\?\UNC\server\share\a"),
        ("/dev/null", "NUL", r"\\.\NUL"),
    ],
)
def test_the_forms_of_a_path(given, kept, opened):
    assert host.normalize_path(given.encode()) == kept.encode()
    assert host.system_path(kept.encode()) == opened


def test_a_list_of_folders_keeps_its_drives():
    assert host.split_folders(b"C:/a;D:/b:E:/c:lib") == [b"C:/a", b"D:/b", b"E:/c", b"lib"]


@pytest.mark.parametrize("name", ["NUL", "nul", "/dev/null"])
def test_the_null_device(name):
    ld(write_object("a.o", b"one"), "-T", name, "-o", name, f"-Map={name}")
    assert os.listdir() == ["a.o"]


def test_the_standard_output_is_binary():
    Path("flat.ld").write_text(SCRIPT % "")
    words = ["link", *FLAT, "-Tflat.ld", write_object("a.o", b"a\nb\x1a"), "-o", "-"]
    start = [sys.executable, "-m", "fitlink"]
    result = subprocess.run([*start, *words], capture_output=True, env=ENVIRONMENT)
    assert result.stdout == b"a\nb\x1a"


def test_messages_are_in_utf_8():
    assert f"{FOLDER}/a.o: cannot read" in ld(f"{FOLDER}\\a.o", status=1).stderr


def test_case_hides_no_clash():
    path = write_object("a.o", b"one")
    assert "would replace an input" in ld(path, "-o", "A.O", status=1).stderr
    assert "would replace another" in ld(path, "-o", "out", "-Map=OUT", status=1).stderr


def test_an_output_that_a_debugger_holds_open_is_overwritten():
    Path("out").write_bytes(b"a longer, earlier output")
    with open("out", "rb"):
        assert linked(write_object("a.o", b"one")) == b"one"
    assert sorted(os.listdir()) == ["a.o", "flat.ld", "out"]


def test_a_holder_that_allows_deleting_keeps_the_old_output():
    import _winapi
    import msvcrt

    Path("out").write_bytes(b"old")
    share_all = 7
    handle = _winapi.CreateFile("out", _winapi.GENERIC_READ, share_all, 0, 3, 0, 0)
    with open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb") as held:
        assert linked(write_object("a.o", b"one")) == b"one"
        assert held.read() == b"old"
    assert sorted(os.listdir()) == ["a.o", "flat.ld", "out"]


@pytest.mark.parametrize("is_mapped", [False, True])
def test_an_output_that_cannot_be_written_is_named_and_left_whole(is_mapped):
    import _winapi

    Path("out").write_bytes(b"old")
    with open("out", "rb") as file:
        if is_mapped:
            release = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).close
        else:
            share_reading = 1
            handle = _winapi.CreateFile("out", _winapi.GENERIC_READ, share_reading, 0, 3, 0, 0)
            release = lambda: _winapi.CloseHandle(handle)  # noqa: E731
    said = ld(write_object("a.o", b"one"), "-o", "out", status=1).stderr
    release()
    assert "out: cannot write: another program has it open" in said
    assert Path("out").read_bytes() == b"old"
    assert sorted(os.listdir()) == ["a.o", "out"]


def test_a_read_only_output_is_replaced():
    Path("out").write_bytes(b"old")
    Path("out").chmod(0o444)
    assert linked(write_object("a.o", b"one")) == b"one"
    assert sorted(os.listdir()) == ["a.o", "flat.ld", "out"]


def test_a_library_call_lets_go_of_its_files():
    path = write_object("a.o", b"one" * 500_000)
    fitlink.link([path], output="out", args=["-e0"])
    os.remove(path)
    os.remove("out")
    assert not os.listdir()


def test_a_result_never_holds_its_output():
    results = [
        fitlink.link([write_object(f"{name}.o", name.encode())], output="out", map_inputs=True)
        for name in ("earlier", "later")
    ]
    assert b"earlier" in bytes(results[0].image)
    assert Path("out").read_bytes() == results[1].image


def test_ld_dir_makes_programs_that_need_no_environment():
    folder = Path(command("ld-dir", FOLDER, encoding="utf-8").stdout.strip())
    assert {"ld.exe", "real-ld.exe", "ld.lld.exe"} <= set(os.listdir(folder))
    Path("flat.ld").write_text(SCRIPT % "")
    bare = {"SYSTEMROOT": os.environ["SYSTEMROOT"]}
    run(folder / "ld.exe", *FLAT, "-Tflat.ld", write_object(folder / "a.o", b"one"), env=bare)
    assert Path("a.out").read_bytes() == b"one"
    run(folder / "ld.exe", "absent.o", status=1)
    command("ld-dir", FOLDER)  # It finds its own programs there, and does not refuse them.


def test_what_needs_linux_is_refused_by_name():
    with pytest.raises(fitlink.LinkError, match=r"fitlink\.jit works only on Linux"):
        fitlink.jit([write_object("a.o", b"one")])
    Path("bitcode.o").write_bytes(b"BC\xc0\xde" + bytes(60))
    assert "works only on Linux" in ld("bitcode.o", "-plugin", "gold.dll", status=1).stderr


def test_numbers_keep_all_64_bits():
    """C's `long` has only 32 on Windows."""
    script = "SECTIONS { .data 0x7ffffffff0 : { *(.data) . = ALIGN(64); QUAD(. * 3) } }"
    Path("far.ld").write_text(script)
    ld("-Tfar.ld", write_object("a.o", b"one"), "-o", "out")
    assert Path("out").read_bytes()[16:] == (0x8000000000 * 3).to_bytes(8, "little")
