"""Time packing and exporting beside objcopy and TVM: `python benchmarks/packing.py [JOB...]`.

The jobs are object, model, small and source; all but the first need apache-tvm. Each line gives
fitlink's time over the other tool's, both the least of several tries. The job huge, which takes
about 15 GiB of memory, runs only when it is named.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import fitlink.tvm
from fitlink import pack

MEBIBYTE = 1 << 20


def clocks():
    usages = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(action, repeats):
    """The least wall and CPU time of an action, whose outputs are all called out.*."""
    times = []
    for _ in range(repeats):
        for output in Path().glob("out.*"):
            output.unlink()
        before = clocks()
        action()
        times.append([end - start for start, end in zip(before, clocks(), strict=True)])
    return [min(column) for column in zip(*times, strict=True)]


def report(title, ours, theirs):
    cells = [
        f"{clock} {mine:.4f} / {other:.4f} s = {mine / other:.3f}"
        for clock, mine, other in zip(["wall", "CPU"], ours, theirs, strict=True)
    ]
    print(f"{title:44}", *cells, sep="   ")


def run(*command):
    subprocess.run(command, check=True)


def weights_of(size):
    import numpy as np

    return np.random.default_rng(0).random(size // 4, "float32")


def model(size):
    import tvm
    from tvm import relax

    weights = weights_of(size)
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(weights.shape, "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.add(x, relax.const(weights))))
    return tvm.compile(builder.get(), target="llvm").mod


def large_object():
    with open("data", "wb") as file:
        file.writelines(os.urandom(MEBIBYTE) for _ in range(256))
    ours = measure(
        lambda: run(sys.executable, "-m", "fitlink", "pack", "data", "--symbol=x", "-o", "out.o"), 9
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    objcopy = measure(lambda: run("objcopy", "-Ibinary", "-Oelf64-x86-64", "data", "out.o"), 9)
    report(f"pack 256 MiB, in {peak} MiB / objcopy", ours, objcopy)
    report("cp / objcopy", measure(lambda: run("cp", "data", "out.o"), 9), objcopy)


def large_model():
    module = model(256 * MEBIBYTE)
    ours = measure(lambda: fitlink.tvm.export(module, "out.so"), 3)
    report(
        "export 256 MiB / export_library", ours, measure(lambda: module.export_library("out.so"), 3)
    )


def small_model():
    module = model(1024)
    emission = measure(lambda: module.imports[0].write_to_file("out.o"), 30)
    ours = measure(lambda: fitlink.tvm.export(module, "out.so"), 30)
    theirs = measure(lambda: module.export_library("out.so"), 30)
    beyond = (
        [total - part for total, part in zip(times, emission, strict=True)]
        for times in (ours, theirs)
    )
    report("small model, beyond emission / export_library", *beyond)


def c_source():
    import tvm

    module = model(16 * MEBIBYTE)
    root = pack.load(tvm.get_global_func("runtime.ModulePackImportsToTensor")(module).numpy())

    def ours():
        pack.save(root, "out.c")
        run("gcc", "-c", "out.c")

    def theirs():
        Path("out.c").write_text(
            tvm.get_global_func("runtime.ModulePackImportsToC")(module, False, "")
        )
        run("gcc", "-c", "out.c")

    report("write and compile 16 MiB of C / TVM's", measure(ours, 1), measure(theirs, 1))


def huge_model():
    """Not a race: a check, too large for the test suite, that 2.25 GiB of weights load and run."""
    import numpy as np
    import tvm

    size = 2304 * MEBIBYTE
    os.environ["PATH"] = ""
    wall, cpu = measure(partial(fitlink.tvm.export, model(size), "out.so"), 1)
    main = tvm.relax.VirtualMachine(tvm.runtime.load_module("out.so"), tvm.cpu())["main"]
    result = np.from_dlpack(main(tvm.runtime.tensor(np.ones(size // 4, "float32"))))
    assert np.array_equal(result, weights_of(size) + 1)
    print(f"2.25 GiB of weights give NumPy's result; export took {wall:.1f} s, {cpu:.1f} s of CPU")


JOBS = {"object": large_object, "model": large_model, "small": small_model, "source": c_source}

if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(fitlink.__file__).resolve().parents[1])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        # An installed package has its bytecode cached.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{scratch}/bytecode")
        for name, job in JOBS.items():
            if name in (sys.argv[1:] or JOBS):
                job()
        if "huge" in sys.argv:
            huge_model()
