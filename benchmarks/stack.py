"""How good the stack's bound is, and how long it takes.

    PYTHONPATH=src python benchmarks/stack.py programs [COUNT]    # bounds against Unicorn
    PYTHONPATH=src python benchmarks/stack.py firmware [FIRST COUNT]  # and with interrupts
    PYTHONPATH=src python benchmarks/stack.py libraries           # the same, on the C libraries
    PYTHONPATH=src python benchmarks/stack.py peers WORKLOAD [PUNCOVER]
    PYTHONPATH=src python benchmarks/stack.py growth

WORKLOAD is a folder with a `link.rsp` for Cortex-M. Times are the least CPU time of several runs,
child processes included, and commands that are compared take turns.
"""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from linking import linker_folder
from racing import cpu_time
from stack.emulator import measured_depth
from stack.firmware import LIBRARIES, PRINTING, build_firmware
from stack.programs import TARGETS, Generator, build_random
from stack.whole_firmware import try_firmware
from support import run

import fitlink

RUNS = 5
COPIES = (10, 100)
SCRIPT = b"""SECTIONS {
  .text 0x8000000 : { *(.vectors) *(.text*) *(.rodata*) }
  .bss 0x20000000 : { *(.bss*) }
  .stack (NOLOAD) : ALIGN(8) { . += %d; top = .; }
}"""


def programs(count="200"):
    print(f"{'target':8} {'unbounded':>9} {'too low':>8} {'deepest':>8} {'exact':>6} {'worst':>6}")
    for target in TARGETS:
        results = []
        for seed in range(int(count)):
            program, takes_deepest = build_random(target, seed)
            bound = fitlink.measure_stack(program)["start"].bytes
            results.append((bound, measured_depth(program), takes_deepest))
        finite = [result for result in results if result[0] is not None]
        low = sum(bound < measured for bound, measured, _ in finite)
        ratios = [bound / measured for bound, measured, deepest in finite if deepest]
        counts = f"{len(results) - len(finite):9} {low:8} {len(ratios):8} {ratios.count(1):6}"
        print(f"{target:8} {counts} {max(ratios):6.3f}", flush=True)


def firmware(first="1000", count="2000"):
    ratios, answered, low = [], 0, []
    for number, seed in enumerate(range(int(first), int(first) + int(count)), 1):
        if outcome := try_firmware(seed):
            ratios.append(outcome.reserved / outcome.used)
            answered += outcome.needed_answers
            if outcome.used > min(outcome.reserved, outcome.scanned or outcome.reserved):
                low.append(seed)
        if ratios and (not number % 50 or number == int(count)):
            print(
                f"{number} seeds: {len(ratios)} bounded, {answered} after listing callees; "
                f"median ratio {median(ratios):.2f}; too low: {low or 'none'}",
                flush=True,
            )


def libraries():
    print(f"{'library':9} {'core':10} {'program':11} {'measured':>8} {'bound':>6} {'ratio':>6}")
    for library, flags in LIBRARIES.items():
        for cpu in ("cortex-m3", "cortex-m0"):
            for variant in ("PRINTF", "UNBUFFERED", "SORT"):
                program = build_firmware(PRINTING, *flags, f"-D{variant}", cpu=cpu)
                measured = measured_depth(program)
                bound = fitlink.measure_stack(program)["start"].bytes
                figures = f"{measured:8} {bound:6} {bound / measured:6.2f}"
                print(f"{library:9} {cpu:10} {variant.lower():11} {figures}", flush=True)


def least_times(actions, runs=RUNS):
    rounds = [{name: cpu_time(action) for name, action in actions.items()} for _ in range(runs)]
    return {name: min(each[name] for each in rounds) for name in actions}


def peers(workload, puncover=None):
    """puncover's report on GNU ld's output is the nearest thing to the default check."""
    output, ours = Path("out").resolve(), f"{linker_folder()}/ld"

    def link(*linker):
        return lambda: run(*linker, "@link.rsp", "-o", output, cwd=workload)

    def link_for_puncover():
        link("arm-none-eabi-ld")()
        report = ["--generate-report", "--report-max-static-stack-usage=main"]
        run(puncover, "--elf", output, "--non-interactive", *report)

    actions = {
        "link --no-stack-check": link(ours, "--no-stack-check"),
        "link": link(ours),
        "objdump -d": lambda: run("arm-none-eabi-objdump", "-d", output),
        "fitlink stack": lambda: run(sys.executable, "-m", "fitlink", "stack", output),
    }
    times = least_times(actions | ({"GNU ld, puncover": link_for_puncover} if puncover else {}))
    for name, seconds in times.items():
        print(f"{name:22} {seconds * 1e3:7.0f} ms")
    for name, peer in (("link", "link --no-stack-check"), ("fitlink stack", "objdump -d")):
        print(f"{name} takes {times[name] / times[peer]:.2f} times as long as {peer}")


def copies_of_a_program(count):
    """Objects for a firmware that may call any of `count` renamed copies of a random program."""
    compiler = [*TARGETS["thumb2"].gcc, "-O2", "-ffreestanding", "-w", "-xc", "-c", "-"]
    run(*compiler, "-o", "one.o", input=Generator("growth").program(with_hook=False))
    for n in range(count):
        renaming = [f"--redefine-sym=start=p{n}_start", f"--keep-global-symbol=p{n}_start"]
        run("arm-none-eabi-objcopy", *renaming, "one.o", f"{n}.o")
    calls = "".join(
        f"void p{n}_start(void); if (choice == {n}) p{n}_start();" for n in range(count)
    )
    main = f"""extern char top[]; volatile int choice; void reset(void) {{ {calls} }}
        __attribute__((section(".vectors"))) void *const vectors[] = {{top, reset}};"""
    run(*compiler, "-o", "main.o", input=main)
    return ["main.o", *(f"{n}.o" for n in range(count))]


def time_at_size(count):
    objects = copies_of_a_program(count)
    linked = fitlink.link(objects, script=SCRIPT % (1 << 24))
    bound = fitlink.measure_stack(linked.image).total
    times = least_times(
        {
            "link, ample room": lambda: fitlink.link(objects, script=SCRIPT % (1 << 24)),
            "link, just enough": lambda: fitlink.link(objects, script=SCRIPT % bound),
            "measure_stack": lambda: fitlink.measure_stack(linked.image),
        },
        runs=3,
    )
    return linked.sections[".text"].size, times


def growth():
    (small_size, small), (large_size, large) = map(time_at_size, COPIES)
    print(f"{'bytes of code':18} {small_size:9} {large_size:9} {large_size / small_size:6.1f}")
    for name in small:
        times = f"{small[name] * 1e3:6.0f} ms {large[name] * 1e3:6.0f} ms"
        print(f"{name:18} {times} {large[name] / small[name]:6.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (programs, firmware, libraries, peers, growth)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    arguments = [os.path.abspath(word) if os.path.exists(word) else word for word in sys.argv[2:]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        parts[sys.argv[1]](*arguments)
