"""A pytest plugin that lets the tests run in Windows Python under Wine, with Linux's tools.

It replaces `subprocess.run`. Compilers, other linkers and the programs that the tests link run on
Linux. Python and fitlink run on Windows, even when Linux starts them: beside each `ld.exe` goes a
script named `ld`, which hands its arguments to a thread of this process.
"""

import errno
import functools
import io
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import from_wine
import pytest
import resident
from from_wine import Result, for_linux
from hypothesis import settings

# These tests are about the command's process, so each command gets its own.
OWN_PROCESS = (
    "tests/cli/test_startup.py",
    "tests/cli/test_version.py",
    "tests/hosts/",
    "tests/passes/output/test_faults.py",
    "tests/passes/output/test_user_files.py",
)
TO_WINE = for_linux(str(Path(__file__).with_name("to_wine")))
FITLINK = [sys.executable, "-m", "fitlink"]
WINDOWS_ENVIRONMENT = dict(os.environ)
NO_LTO = "link-time optimisation works only on Linux"
MOST_EXAMPLES = 10  # Of a property-based test.
LONGEST_RUN = 600

real_run, real_which = subprocess.run, shutil.which
linux_variables: dict[str, str] = {}


def pytest_configure(config):
    folder = Path(tempfile.mkdtemp(prefix="fitlink-bridge-"))
    config.add_cleanup(lambda: shell('rm -r -- "$1"', folder))
    # A shell takes the Windows path of Python, which has no slash, for a command in its PATH.
    shell('cd "$1" && mkfifo requests replies', folder)
    write_script(folder / "python", sys.executable)
    from_wine.spawn(["ln", "-s", "python", f"{for_linux(str(folder))}/{sys.executable}"])
    path = from_wine.run(["printenv", "PATH"])[1].decode().strip()
    install({"BRIDGE": for_linux(str(folder)), "PATH": f"{for_linux(str(folder))}:{path}"})
    threading.Thread(target=serve_linux, args=[folder], daemon=True).start()


def install(variables: dict[str, str]) -> None:
    """Replace the calls by which the tests, and `fitlink pack`, reach Linux."""
    linux_variables.update(variables)
    subprocess.run, shutil.which = run, which
    os.chmod = lambda path, mode, **_: shell('chmod -- "$1" "$2"', f"{mode & 0o777:o}", path)
    os.symlink = symlink


def pytest_collection_modifyitems(items):
    for item in items:
        function = getattr(item, "function", None)
        if given := getattr(function, "_hypothesis_internal_use_settings", None):
            fewer = settings(given, max_examples=min(given.max_examples, MOST_EXAMPLES))
            function._hypothesis_internal_use_settings = fewer


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    os.environ["OWN_PROCESS"] = "yes" * item.nodeid.startswith(OWN_PROCESS)


@pytest.fixture(autouse=True)
def _removed_by_linux(tmp_path):
    """pytest lists all these folders to name the next. Wine would delete a link's target."""
    yield
    from_wine.spawn(["rm", "-rf", "--", for_linux(str(tmp_path))])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Many tests have a case with `-flto`. A file that has none must never meet the refusal."""
    report = yield
    if report.failed and NO_LTO in report.longreprtext and b"-flto" in item.path.read_bytes():
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], NO_LTO)
    return report


def shell(text: str, *arguments: object) -> None:
    status, _, errors = from_wine.run(["sh", "-c", text, "sh", *map(str, arguments)])
    if status:
        raise OSError(errors.decode())


def symlink(target, path, *_, **__) -> None:
    """Wine follows symbolic links, but cannot make them. pytest would make one for each test."""
    if not os.fspath(path).endswith("current"):
        shell('ln -s -- "$1" "$2"', target, path)


def write_script(path: Path, program: str) -> None:
    text = f"#!/bin/sh\nexec '{TO_WINE}' '{program}' \"$@\"\n"
    path.write_text(text, "utf-8", newline="\n")
    shell('chmod +x "$1"', path)


def which(tool, mode=os.X_OK, path=None):
    return real_which(tool) if os.path.dirname(tool) else _on_linux_path(tool)


@functools.cache
def _on_linux_path(tool: str) -> str | None:
    places = (f"{folder}/{tool}" for folder in linux_variables["PATH"].split(":"))
    return next(filter(os.path.isfile, places), None)


def run(command, *, input=None, cwd=None, env=None, timeout=None, check=False, **options):
    """`subprocess.run`, for a program of either system. Its streams are captured or dropped."""
    words = [os.fsdecode(word) for word in ([command] if isinstance(command, str) else command)]
    is_text = any(options.get(name) for name in ("text", "encoding", "errors"))
    coding = options.get("encoding") or "utf-8", options.get("errors") or "strict"
    if options.keys() & {"stdout", "stderr"} and words[0] == sys.executable:
        return real_run(command, input=input, cwd=cwd, env=env, check=check, **options)
    if not os.path.dirname(words[0]) and not which(words[0]):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), words[0])
    given = input.encode(*coding) if isinstance(input, str) else input or b""
    setting = os.path.abspath(cwd or "."), dict(os.environ if env is None else env)
    status, *streams = _start(words, *setting, given, timeout or LONGEST_RUN)
    if is_text:
        streams = [io.TextIOWrapper(io.BytesIO(each), *coding).read() for each in streams]
    result = subprocess.CompletedProcess(command, status, *streams)
    if check:
        result.check_returncode()
    return result


def _start(words: list[str], cwd: str, env: dict[str, str], given: bytes, timeout: float) -> Result:
    if words[0] == sys.executable and words[1].endswith("make.py"):  # It only runs compilers.
        words = ["python3", *words[1:]]
    program = words[0].removesuffix(".exe") + ".exe"
    if not os.path.dirname(program) or not os.path.isfile(program := os.path.join(cwd, program)):
        return _on_linux(words, cwd, env, given, timeout)
    if words[:3] == FITLINK:
        arguments = words[3:]
    else:
        arguments = None if words[0] == sys.executable else ["link", *words[1:]]
    if arguments is None or given or os.environ.get("OWN_PROCESS"):
        options = {"cwd": cwd, "env": env, "input": given, "timeout": timeout}
        done = real_run([program, *words[1:]], capture_output=True, **options)
        result = done.returncode, done.stdout, done.stderr
    else:
        result = _in_resident(arguments, cwd, env, timeout)
    if "ld-dir" in words and (printed := result[1].decode().strip()):
        for launcher in Path(printed).glob("*.exe"):
            write_script(launcher.with_suffix(""), str(launcher))
    return result


def _on_linux(words: list[str], cwd: str, env: dict[str, str], given: bytes, timeout: float):
    """The program has Linux's environment, and whatever the test has added to that of Windows."""
    added = linux_variables | dict(env.items() - WINDOWS_ENVIRONMENT.items())
    added["PATH"] = added["PATH"].replace(WINDOWS_ENVIRONMENT["PATH"], linux_variables["PATH"])
    words = [word.replace(sys.executable, f"{added['BRIDGE']}/python") for word in words]
    # Windows has no bit for a file that can be run.
    for program in words if words[0].startswith("qemu-") else filter(os.path.dirname, words[:1]):
        if os.path.isfile(path := os.path.join(cwd, program)):
            from_wine.spawn(["chmod", "-f", "+x", for_linux(path)])
    assignments = (f"{name}={value}" for name, value in added.items())
    limit = "timeout", "-sKILL", str(timeout)
    return from_wine.run([*limit, "env", *assignments, *words], cwd, given)


@functools.cache
def _resident() -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(1, initializer=install, initargs=[linux_variables])
    pool.submit(resident.end_with_parent)
    return pool


def _in_resident(arguments: list[str], cwd: str, env: dict[str, str], timeout: float) -> Result:
    try:
        return _resident().submit(resident.run, arguments, cwd, env).result(timeout)
    except (BrokenExecutor, TimeoutError):  # The test fails, and the next gets a new process.
        for process in _resident()._processes.values():
            process.kill()
        _resident.cache_clear()
        raise


def serve_linux(folder: Path) -> None:
    """Answer `to_wine`. Both pipes are opened both ways, so that neither ever seems to end."""
    with open(folder / "requests", "r+b", 0) as requests, open(folder / "replies", "r+b", 0) as out:
        while requests.read(1):
            try:
                status, output, errors = _answer(folder)
            except Exception:
                status, output, errors = 1, b"", traceback.format_exc().encode()
            (folder / "1").write_bytes(output)
            (folder / "2").write_bytes(errors)
            out.write(b"%d\n" % status)


def _answer(folder: Path) -> Result:
    (cwd, *words), assignments = (
        (folder / name).read_bytes().decode("utf-8", "surrogateescape").split("\0")[:-1]
        for name in ("command", "environment")
    )
    variables = dict(each.upper().split("=")[:1] + each.split("=", 1)[1:] for each in assignments)
    environment = variables | WINDOWS_ENVIRONMENT
    status, output, errors = _start(words, f"Z:{cwd}", environment, b"", LONGEST_RUN)
    return status, for_linux(output.decode()).encode() if "ld-dir" in words else output, errors
