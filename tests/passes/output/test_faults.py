"""Things that go wrong round a link. None may leave a partial output under the output's name."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from linking import compile_, drive, ld, linker_folder, write
from support import ENVIRONMENT, run

EXIT = ".globl _start\n_start: mov $60, %eax\nmov ${}, %edi\nsyscall"


def program(status=7):
    return compile_(f"exit{status}.s", EXIT.format(status))


def leftovers():
    return [name for name in os.listdir() if name == "out" or name.startswith(".fitlink")]


def limited(kind, most):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (most, most))}


ENDING = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM]
LINK = "link exit7.o -b binary blob -o out --build-id=sha256 --no-threads"


@pytest.fixture
def disposition():
    """Of the signals in `ENDING`. It is always set, since `nohup` and `&` hand down their own."""
    return signal.SIG_DFL


@pytest.fixture
def words():
    return LINK


@pytest.fixture
def writing(words, disposition):
    """A command that is stopped while it writes its output."""
    write("blob", b"\1" * (200 << 20))
    program()
    with subprocess.Popen(
        [sys.executable, "-m", "fitlink", *words.split()],
        stderr=subprocess.PIPE,
        text=True,
        env=ENVIRONMENT,
        preexec_fn=lambda: [signal.signal(number, disposition) for number in ENDING],
    ) as link:
        while not leftovers():
            assert link.poll() is None
            time.sleep(0.001)
        link.send_signal(signal.SIGSTOP)
        if leftovers() == ["out"]:
            link.kill()
            pytest.skip("the link finished before it could be stopped")
        yield link
        link.kill()
    os.remove("blob")


def resume(link):
    link.send_signal(signal.SIGCONT)
    return link.communicate()[1]


def test_a_kill(writing):
    writing.kill()
    writing.wait()
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("words", "number"),
    [
        (LINK, signal.SIGINT),
        (LINK, signal.SIGTERM),
        ("pack blob --symbol=s --form=c -o out", signal.SIGHUP),
        ("pack blob --symbol=s --form=so -o out", signal.SIGQUIT),
    ],
)
def test_an_interruption(writing, number):
    writing.send_signal(number)
    assert resume(writing) == ""
    assert (writing.returncode, leftovers()) == (128 + number, [])


@pytest.mark.parametrize("disposition", [signal.SIG_IGN])
def test_ignored_signals_stay_ignored(writing):
    for number in ENDING:
        writing.send_signal(number)
    assert (resume(writing), writing.returncode) == ("", 0)
    run("./out", status=7)
    os.remove("out")


@pytest.mark.parametrize("size", [0, (200 << 20) - 1])
def test_an_input_that_is_cut_short(writing, size):
    os.truncate("blob", size)
    assert resume(writing) == "fitlink: error: blob: changed during the link\n"
    assert (writing.returncode, leftovers()) == (1, [])


def test_two_links_to_one_output(writing):
    ld(program(8), "-o", "out")
    run("./out", status=8)
    assert resume(writing) == ""
    run("./out", status=7)
    assert leftovers() == ["out"]
    os.remove("out")


def test_no_room_to_write():
    failed = ld(program(), "-o", "out", status=1, **limited(resource.RLIMIT_FSIZE, 1000))
    assert "out: cannot write: File too large" in failed.stderr
    assert not leftovers()
    assert "No space left on device" in ld(program(), "-o", "/dev/full", status=1).stderr


def test_a_pipe_is_written_into_and_not_replaced():
    os.mkfifo("out")
    reader = os.open("out", os.O_RDONLY | os.O_NONBLOCK)
    ld(program(), "-o", "out")
    assert os.read(reader, 4) == b"\x7fELF"
    assert Path("out").is_fifo()
    os.close(reader)


def test_relinking_a_running_program():
    ld(
        compile_("wait.s", "xor %eax, %eax\n.globl _start\n_start: mov $34, %eax\nsyscall"),
        "-o",
        "out",
    )
    with subprocess.Popen(["./out"]) as running:
        ld(program(), "-o", "out")
        assert running.poll() is None
        running.kill()
    run("./out", status=7)


def test_more_inputs_than_descriptors():
    large = Path(compile_("large.s", ".data\n.fill 40000, 1, 1")).read_bytes()
    names = [write(f"{number}.o", large) for number in range(100)]
    ld(program(), *names, "-o", "out", **limited(resource.RLIMIT_NOFILE, 16))
    run("./out", status=7)


def test_a_link_after_fork():
    script = f"""import os, fitlink
link = lambda: bytes(fitlink.link([{program()!r}], args=["--threads=4"]).image)
first = link()
if not (child := os.fork()):
    os._exit(3 if link() == first else 1)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))"""
    assert run(sys.executable, "-c", script).stdout == "3\n"


def test_the_dependency_file_lists_every_file_read():
    run("ar", "rcsT", "libthin.a", compile_("odd $name#%2F.s", ".globl f\nf: ret"))
    write("libx.so", "INPUT(-lthin)")
    write("main.ld", "INCLUDE more.ld")
    write("more.ld", "EXTERN(f)")
    write("words", f"{program()} -L. -lx -T main.ld --version-script={write('v', '{ *; };')}")
    trace = ["strace", "-e", "trace=openat", "-z", "-s", "999", "-o", "trace"]
    run(*trace, f"{linker_folder()}/ld", "@words", "-o", "out", "--dependency-file=out.d")
    opened = [
        row.split('"')[1] for row in Path("trace").read_text().splitlines() if "O_RDONLY" in row
    ]
    read = {os.path.normpath(path) for path in opened if not path.startswith("/")}
    assert len(read) == 8
    write("Makefile", "out:\n\t@echo link\ninclude out.d\n")
    assert run("make", "-s").stdout == ""
    for path in read:
        assert run("make", "-s", "-W", path).stdout == "link\n", path
    os.remove("odd $name#%2F.o")
    assert run("make", "-sr").stdout == "link\n"


def test_gccs_temporary_response_file_does_not_make_the_output_stale():
    write("words", f"{program()} -nostdlib")
    drive("@words", "-Wl,--dependency-file=out.d")
    write("Makefile", "out:\n\t@echo link\ninclude out.d\n")
    assert run("make", "-s").stdout == ""


def test_a_listing_that_cannot_be_written():
    command = [f"{linker_folder()}/ld", "--help"]
    with open("/dev/full", "w") as full:
        failed = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert failed.returncode == 1
    assert failed.stderr.endswith("the standard output: cannot write: No space left on device\n")
    reader, writer = os.pipe()
    os.close(reader)
    failed = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (failed.returncode, failed.stderr) == (128 + signal.SIGPIPE, b"")
