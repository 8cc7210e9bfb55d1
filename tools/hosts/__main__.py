"""Build a wheel for each host and each version of Python, install it and check it.

`python tools/hosts [STEP...]` runs two steps at a time, each with its log in `build/hosts`.
A step that fails does not stop the others.
"""

import argparse
import os
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

import aarch64
import macos
import pythons
import same_results
import windows
import workspace
from workspace import WORK

LINES_OF_A_FAILURE = 40


def on_windows() -> None:
    """Windows Python under Wine."""
    windows.set_up()
    windows.install(windows.build_wheel())
    linker, fitlink = ([*windows.wine(), f"{name}.exe"] for name in ("ld.fitlink", "fitlink"))
    same_results.compare(linker, fitlink, windows.HOME / "results")
    windows.run_tests(workspace.copy_source(windows.HOME / "tests"))


# The longest come first, so that both cores stay busy until the end.
STEPS = {
    "translate": workspace.translate,
    "3.11": pythons.reference,
    "aarch64": aarch64.check,
    "windows": on_windows,
    "3.12": pythons.portable_from_git,
    "3.14t": pythons.free_threaded,
    "3.15": pythons.newest,
    "3.14": pythons.with_uv,
    "3.13": pythons.with_pipx,
    "macos": macos.compile_only,
}


def run_step(name: str) -> bool:
    """Run a step in this process, whose output goes to the step's log meanwhile."""
    log, start, before = WORK / f"{name}.log", time.monotonic(), sum(os.times()[:4])
    terminal = os.dup(1)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        STEPS[name]()
        passed = True
    except Exception:
        traceback.print_exc(limit=-3)
        passed = False
    sys.stdout.flush()
    os.dup2(terminal, 1)
    times = f"{time.monotonic() - start:.0f} s ({sum(os.times()[:4]) - before:.0f} s of CPU)"
    lines = [f"{name}: {'passed' if passed else 'FAILED'} in {times}; see {log}"]
    if not passed:
        lines += log.read_text(errors="replace").splitlines()[-LINES_OF_A_FAILURE:]
    print(*lines, sep="\n    ", flush=True)
    return passed


def main() -> None:
    listing = (f"{name:10} {step.__doc__.splitlines()[0]}" for name, step in STEPS.items())
    parser = argparse.ArgumentParser(
        "tools/hosts",
        description=__doc__,
        epilog="\n".join(listing),
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help="default: all")
    wanted = parser.parse_args().steps or list(STEPS)
    if unknown := set(wanted) - set(STEPS):
        parser.error(f"there is no step {', '.join(sorted(unknown))}")
    WORK.mkdir(parents=True, exist_ok=True)
    first = ["translate"] + ["3.11"] * ("3.11" in wanted or not same_results.REFERENCE.exists())
    rest = [name for name in STEPS if name in wanted and name not in first]
    with ProcessPoolExecutor(2) as pool:
        passed = {name: pool.submit(run_step, name).result() for name in first}
        passed |= zip(rest, pool.map(run_step, rest), strict=True)
    if failed := [name for name in passed if not passed[name]]:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
