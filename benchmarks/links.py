"""Build the link workloads, check fitlink's outputs, and time it beside mold, lld and GNU ld.

    python benchmarks/links.py FOLDER [WORKLOAD...]

Run it with the Python that fitlink is installed in; `make benchmark` does. The linkers take turns,
each link is a fresh process that writes a new file, and each figure is a median. "Net" takes the
time of `python -c pass` off fitlink's. No link follows one by the same linker, since a user's
follows a compiler.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import median

import fitlink

MAKE = Path(__file__).resolve().parent / "workloads" / "make.py"
HOST = ["mold", "ld.lld-22", "ld.bfd"]
LARGE = ["mold", "ld.lld-22"]
PEERS = {
    **dict.fromkeys(["llvm", "debug", "gdb-index", "llvm-shared", "fatbin"], LARGE),
    **dict.fromkeys(["hello", "python", "cxx-static", "rust"], HOST),
    "aarch64": [*LARGE, "aarch64-linux-gnu-ld"],
    **dict.fromkeys(["arm", "i386", "riscv64"], LARGE),
    "cortex-m": ["arm-none-eabi-ld"],
    "riscv": ["riscv64-unknown-elf-ld"],
    "amdgpu": ["ld.lld-22"],
    **dict.fromkeys(["icu", "openssl", "perl", "sqlite"], HOST),
}
# These link another workload with more options.
VARIANTS = {"gdb-index": ("debug", ["--gdb-index"])}
PROJECTED_THREADS = [4, 8, 16]
SECONDS, FEWEST_ROUNDS, MOST_ROUNDS = 4, 9, 101


def workload_of(name):
    return VARIANTS.get(name, (name, []))


def spawn(command):
    """Return a command's wall time in milliseconds, and its peak memory in MiB."""
    start = time.perf_counter()
    process = os.posix_spawnp(command[0], command, os.environ, file_actions=[QUIET])
    _, status, usage = os.wait4(process, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return (time.perf_counter() - start) * 1000, usage.ru_maxrss / 1024


QUIET = (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)


def race(commands, output, seconds=SECONDS, fewest_rounds=FEWEST_ROUNDS):
    results, started = {name: [] for name in commands}, time.monotonic()
    for round_ in range(MOST_ROUNDS):
        if round_ >= fewest_rounds and time.monotonic() - started > seconds:
            break
        for name, command in commands.items():
            for earlier in output.parent.glob(f"{output.name}*"):
                earlier.unlink()
            results[name].append(spawn(command))
            # mold returns while a child is still tidying up, which would slow what follows.
            time.sleep(results[name][-1][0] / 4000 if name == "mold" else 0)
    return {name: [*map(median, zip(*rows, strict=True))] for name, rows in results.items()}


def in_process(name, output):
    """The API's time, in a process of its own so that this one stays small."""
    code = f"import links; print(links.time_api({name!r}, {str(output)!r}))"
    setting = {**os.environ, "PYTHONPATH": os.pathsep.join([str(MAKE.parent.parent), *sys.path])}
    return float(subprocess.check_output([sys.executable, "-c", code], env=setting))


def time_api(name, output):
    times = []
    words = [*Path("link.rsp").read_text().split(), *workload_of(name)[1]]
    objects = [Path(word).read_bytes() for word in words[1:]] if name == "amdgpu" else []
    while len(times) < FEWEST_ROUNDS or sum(times) < 500:
        Path(output).unlink(missing_ok=True)
        start = time.perf_counter()
        if objects:
            fitlink.link(objects, shared=True)
        else:
            fitlink.link(args=words, output=output, map_inputs=True)
        times.append((time.perf_counter() - start) * 1000)
    return median(times)


def measure(name, linker, output):
    words = ["@link.rsp", *workload_of(name)[1], "-o", str(output)]
    subprocess.run([linker, *words], check=True)
    subprocess.run(["./check", output], check=True, stdout=subprocess.DEVNULL)
    commands = {"fitlink": [linker, *words], "python": [sys.executable, "-c", "pass"]}
    commands |= {peer: [peer, *words] for peer in PEERS[name]}
    results = race(commands, output)
    if "mold" in commands:
        results["memory"] = spawn(["mold", "--no-fork", *words])
    peer = min(PEERS[name], key=results.get)
    (ours, memory), theirs = results["fitlink"], results[peer][0]
    net, api = ours - results["python"][0], in_process(name, output)
    memories = [
        f"{results[each][1]:.0f}" if each in results else "" for each in ("memory", "ld.lld-22")
    ]
    cells = [f"`{name}`", f"{ours:.1f}", f"{theirs:.1f} ({peer})", f"{ours / theirs:.2f}"]
    cells += [f"{net / theirs:.2f}", f"{api / theirs:.3f}", f"{memory:.0f}", *memories]
    print("|", " | ".join(cells), "|", flush=True)


def time_tasks(linker, output, threads):
    """A link's wall time, and how much of that it spent in parallel tasks, in milliseconds."""
    command = [linker, "@link.rsp", "-o", output, f"--threads={threads}", "--time-passes"]
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    rows = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    whole = (time.perf_counter() - start) * 1000
    times = {name: float(spent) for name, spent, _ in map(str.split, rows.splitlines())}
    return whole, times["parallel"]


def serial_share(linker, output):
    """The time outside parallel tasks, Python's start included, over a link's time on one thread.

    The former is from a link on two threads, since with one the loader also does the work that the
    others would do ahead of it. The loader's loop is serial, except while it reads with them.
    """
    shares = []
    for _ in range(FEWEST_ROUNDS):
        alone, _ = time_tasks(linker, output, 1)
        whole, parallel = time_tasks(linker, output, 2)
        shares.append((whole - parallel) / alone)
    return median(shares)


def two_threads(linker, output):
    """The time on two threads over that on one. A peer runs before each."""
    words = ["@link.rsp", "-o", str(output)]
    commands = {}
    for count, peer in enumerate(LARGE, 1):
        commands |= {peer: [peer, *words], count: [linker, *words, f"--threads={count}"]}
    results = race(commands, output)
    return results[2][0] / results[1][0]


def print_scaling(linker, output):
    """Amdahl's law takes tasks to scale perfectly, though ext4 lets in one writer at a time."""
    share = serial_share(linker, output)
    print(f"\nSerial share of llvm: {share:.2f}")
    print(f"Two threads over one: {two_threads(linker, output):.2f}")
    for count in PROJECTED_THREADS:
        ratio = share + (1 - share) / count
        print(f"Projection, not measured, of {count} threads over one: {ratio:.2f}")


def main(folder, *names):
    names = names or list(PEERS)
    workloads = dict.fromkeys(workload_of(name)[0] for name in names)
    subprocess.run([sys.executable, MAKE, folder, *workloads], check=True, stdout=sys.stderr)
    os.sync()  # So that writing the workloads out does not go on during the races.
    print(f"{len(os.sched_getaffinity(0))} cores. Times in ms, peak memory in MiB.\n")
    print("| Link | fitlink | Fastest peer | Ratio | Net | API | Memory | mold's | lld's |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        scratch = Path(scratch).resolve()
        make = [sys.executable, "-m", "fitlink", "ld-dir", scratch]
        subprocess.run(make, check=True, stdout=subprocess.DEVNULL)
        for name in names:
            with chdir(Path(folder, workload_of(name)[0])):
                measure(name, str(scratch / "ld"), scratch / "out")
        if "llvm" in names:
            with chdir(Path(folder, "llvm")):
                print_scaling(str(scratch / "ld"), scratch / "out")


if __name__ == "__main__":
    main(*sys.argv[1:])
