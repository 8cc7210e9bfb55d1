"""What every command and call promises about the files that it writes."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
from linking import compile_, ld, linker_folder, write
from support import ENVIRONMENT, ROOT, command, run

import fitlink
from fitlink import containers

PLAN = "[memory.ram]\nsize = 64\n[buffer.a]\nsize = 8\n"
SIDE_OUTPUTS = "-Map --why-extract --dependency-file --reproduce --write-far-script"

# Calls that create, change or remove a file by name, and flags that open one for writing.
WRITING_NAMES = """write_text write_bytes rename renames symlink symlink_to hardlink_to mkfifo
    mkstemp mkdtemp NamedTemporaryFile copyfile copy2 copytree creat fopen ZipFile
    O_WRONLY O_RDWR O_CREAT O_TRUNC O_TMPFILE"""
WRITING_CALLS = ("os.replace", "os.link", "os.truncate", "shutil.copy", "shutil.move")


def writes(node):
    if isinstance(node, ast.Attribute | ast.Name):
        return getattr(node, "attr", getattr(node, "id", "")) in WRITING_NAMES.split()
    if not isinstance(node, ast.Call):
        return False
    function, text = ast.unparse(node.func), ast.unparse(node)
    if function.rpartition(".")[2] not in ("open", "FileIO"):
        return function in WRITING_CALLS
    if any(sign in text for sign in ("closefd=False", "fileobj=", "os.dup(")):
        return False  # It wraps a descriptor that is already open.
    words = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
    modes = [set(each.split(":")[0]) for each in words if isinstance(each, str)]
    return any(mode <= set("rwaxbt+|") and mode & set("wax+") for mode in modes)


def writing_lines(source):
    return [node.lineno for node in ast.walk(ast.parse(source)) if writes(node)]


def test_only_one_module_opens_files_for_writing():
    package = ROOT / "src/fitlink"
    found = {path: writing_lines(path.read_text()) for path in package.rglob("*.py")}
    assert found.pop(package / "files.py")
    assert found.pop(package / "containers/pruning/wheels.py")  # Its zips are files already open.
    for host in ("posix", "windows", "launchers"):  # For `files.py`, and a zip in memory.
        assert found.pop(package / f"native/host/{host}.py")
    assert {path: lines for path, lines in found.items() if lines} == {}
    for sample in (
        'open(p, "wb")',
        'p.open(mode="a")',
        'tarfile.open(p, "w:gz")',
        "p.write_text()",
    ):
        assert writing_lines(sample), sample


@pytest.fixture
def program():
    return compile_("a.s", ".globl _start\n_start: ret")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("option", ["-o", "--out-implib", *SIDE_OUTPUTS.split()])
def test_no_output_of_a_link_replaces_an_input(option, program):
    os.mkdir("lib")
    run("ar", "rcsT", "lib/libthin.a", compile_("unused.s", ".globl f\nf: ret"))
    write("lib/names", "{ *; };")
    script = write("a.ld", f"INCLUDE {write('more.ld', 'EXTERN(_start)')}")
    os.symlink(program, "alias")
    before = contents()
    words = [program, "-Llib", "-lthin", "-T", script, "--version-script=names"]
    for victim in ("alias", "more.ld", "lib/libthin.a", "lib/names", "unused.o"):
        with pytest.raises(fitlink.LinkError, match=f"{victim}: this output would replace an in"):
            fitlink.link(args=[*words, option, victim])
    for victim in (program, "lib/libthin.a", "lib/names"):
        with pytest.raises(fitlink.LinkError, match="absent"):
            fitlink.link(args=["absent.o", *words, option, victim])
    assert contents() == before


@pytest.mark.parametrize("option", SIDE_OUTPUTS.split())
def test_two_outputs_cannot_share_a_name(option, program):
    with pytest.raises(fitlink.LinkError, match="would replace another"):
        fitlink.link([program], output="out", args=[option, "./out"])
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "words",
    [
        "fatbin create host=a.o -o a.o",
        "fatbin extract 0000-gfx942.co -o .",
        "modules extract 0000-data.bin -o .",
        "pack a.s --symbol=s --like=a.o -o a.o",
        "place plan.toml --csv=./plan.toml",
        "place plan.toml --csv=twice --html=twice",
        "size out -T a.ld --html=more.ld",
    ],
)
def test_no_command_replaces_an_input(words, program):
    write("plan.toml", PLAN)
    write("a.ld", f"INCLUDE {write('more.ld', 'MEMORY { ram : o = 0, l = 1024M }')}")
    fitlink.link([program], output="out")
    fitlink.save(fitlink.Module("data", b"1"), "0000-data.bin", form="o")
    if "fatbin extract" in words:
        [name] = containers.extract(containers.create({"host": program}, host=False), ".")
        containers.create({"host": program}, name, host=False)
        words = words.replace("0000-gfx942.co", name)
    before = contents()
    assert "would replace" in command(*words.split(), status=1).stderr
    assert contents() == before


def test_a_report_replaces_neither_the_plan_nor_the_output(program):
    plan = write("plan.json", '{"memory": {"ram": {"size": 4096}}}')
    for name, clash in ((plan, "an input"), ("out.json", "another")):
        with pytest.raises(fitlink.LinkError, match=f"would replace {clash}"):
            fitlink.link([program], output="out.json", plan=plan, args=["--report", name])
    assert "4096" in Path(plan).read_text()


def test_a_saved_module_does_not_replace_its_payload():
    with pytest.raises(fitlink.LinkError, match="would replace an input"):
        fitlink.save(fitlink.Module("data", write("weights.o", "precious")), "weights.o")
    assert Path("weights.o").read_text() == "precious"


def test_a_failed_link_removes_the_old_output(program):
    ld(program, "-o", "out")
    ld(program, program, "-o", "out", status=1)
    assert sorted(os.listdir()) == ["a.o", "a.s"]


@pytest.mark.parametrize("path", ["/proc/out", "absent/out", "."])
def test_a_folder_that_cannot_be_written(path, program):
    assert f"{path}: cannot write" in ld(program, "-o", path, status=1).stderr


@pytest.mark.parametrize("extra", [[], ["absent.o"]])
def test_an_input_that_is_also_the_output(extra, program):
    before = Path(program).read_bytes()
    os.symlink(program, "alias.o")
    ld(*extra, "alias.o", "-o", program, status=1)
    assert Path(program).read_bytes() == before


def shell(line, **options):
    environment = {**ENVIRONMENT, "LD": f"{linker_folder()}/ld", "PYTHON": sys.executable}
    return run("sh", "-c", line, env=environment, **options)


@pytest.mark.parametrize(
    "words",
    [
        "$LD a.o -o {}",
        "$LD a.o -Map={}",
        "$LD a.o --reproduce={}",
        "$PYTHON -m fitlink pack large --symbol=s --form=o -o {}",
    ],
)
def test_an_open_descriptor_is_written_through(words, program):
    os.truncate(write("large", "x"), 2 << 20)
    shell(words.format("stdout"))
    expected = b"head\n%stail\n" % Path("stdout").read_bytes()
    os.remove("stdout")
    os.symlink("/proc/self/fd/1", "fd1")
    os.symlink("fd1", "stdout")
    for redirection in (">new", ">>appended"):
        shell(f"{{ echo head; {words.format('stdout')}; echo tail; }} {redirection}")
        assert Path(redirection.lstrip(">")).read_bytes() == expected
    shell(words.format("stdout") + " >&-", status=1)
    assert Path("stdout").is_symlink()


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this Python has no memfd_create")
def test_a_callers_memfd_is_rewritten_from_its_start(program):
    with open(os.memfd_create("out"), "rb") as file:
        for _ in range(2):
            linked = fitlink.link([program], output=f"/dev/fd/{file.fileno()}")
        assert file.read() == linked.image


def test_any_other_symbolic_link_is_replaced(program):
    os.symlink(write("other", "kept"), "out")
    fitlink.link([program], output="out")
    assert (Path("out").is_symlink(), Path("other").read_text()) == (False, "kept")


@pytest.mark.parametrize("mistake", ["absent.o", "--require-defined=absent"])
@pytest.mark.parametrize("map_name", ["m", "%", "."])
def test_a_failed_link_leaves_nothing_of_an_earlier_one(mistake, map_name, program):
    words = [program, "-o", "out", "-Map", map_name, "--report=r.json", "--why-extract=why"]
    words.append("--write-far-script=far.ld")
    inputs = contents()
    fitlink.link(args=words)
    made = contents().keys() - inputs
    for path in made:
        path.write_text("earlier")
    with pytest.raises(fitlink.LinkError):
        fitlink.link(args=[*words, mistake])
    assert len(made) == 5
    assert b"earlier" not in contents().values()


@pytest.mark.parametrize("indirect", ["inputs.ld", "thin.a"])
def test_a_failed_link_spares_an_object_that_it_never_came_to(indirect, program):
    write("inputs.ld", f"INPUT({program})")
    run("ar", "rcT", "thin.a", program)
    before = contents()
    ld("-labsent", indirect, "-Map", program, status=1)
    assert contents() == before


def test_closed_streams_matter_only_to_a_command_that_prints(program):
    shell("$LD a.o -o out <&- >&- 2>&- && $PYTHON -m fitlink pack a.s --symbol=s -o s.o >&-")
    assert Path("out").exists() and Path("s.o").exists()
    for words in ("$LD a.o -M", "$PYTHON -m fitlink size out"):
        said = shell(f"{words} >&-", status=1).stderr
        assert said == "fitlink: error: the standard output: cannot write: Bad file descriptor\n"
    assert shell("$LD absent.o 2>&-", status=1).stdout == ""


def test_a_subcommand_whose_reader_has_gone(program):
    ld(program, "-o", "out")
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "fitlink", "size", "out"]
    ended = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE, env=ENVIRONMENT)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")
