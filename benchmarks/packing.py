"""Time packing and exporting beside objcopy and TVM: `python benchmarks/packing.py [JOB...]`.

The jobs are object, model, small and source; all but the first need apache-tvm. Each line gives
fitlink's time over the other tool's, both the least of several tries. The job huge, which takes
about 11 GiB of memory, runs only when it is named.
"""

import os
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

from racing import race, report, scratch_folder

import fitlink.tvm
from fitlink import pack

MEBIBYTE = 1 << 20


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
    ours = partial(run, sys.executable, "-m", "fitlink", "pack", "data", "--symbol=x", "-oout.o")
    race(1, ours)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    objcopy = partial(run, "objcopy", "-Ibinary", "-Oelf64-x86-64", "data", "out.o")
    call = partial(pack.embed, "data", "out.o", symbol="x")
    ours, call, objcopy, copy = race(21, ours, call, objcopy, partial(run, "cp", "data", "out.o"))
    report(f"pack 256 MiB, in {peak} MiB / objcopy", ours, objcopy)
    report("the same from Python / objcopy", call, objcopy)
    report("cp / objcopy", copy, objcopy)


def exporters(module):
    return partial(fitlink.tvm.export, module, "out.so"), partial(module.export_library, "out.so")


def large_model():
    report("export 256 MiB / export_library", *race(3, *exporters(model(256 * MEBIBYTE))))


def small_model():
    module = model(1024)
    emit = partial(module.imports[0].write_to_file, "out.o")
    emission, *totals = race(40, emit, *exporters(module))
    beyond = ([whole - part for whole, part in zip(each, emission, strict=True)] for each in totals)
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

    report("write and compile 16 MiB of C / TVM's", *race(1, ours, theirs))


def huge_model():
    """Not a race: a check, too large for the test suite, that 2.125 GiB of weights load and run."""
    import numpy as np
    import tvm
    from tvm import relax

    weights = weights_of(2176 * MEBIBYTE).reshape(-1, 1024)
    rows = np.array([0, len(weights) // 2, len(weights) - 1])
    expected = np.exp(weights[rows])
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(rows.shape, "int64"))
    with builder.function("main", [x]):
        chosen = builder.emit(relax.op.take(relax.const(weights), x, axis=0))
        builder.emit_func_output(builder.emit(relax.op.exp(chosen)))
    del weights
    os.environ["PATH"] = ""
    fitlink.tvm.export(tvm.compile(builder.get(), target="llvm"), "out.so")
    main = relax.VirtualMachine(tvm.runtime.load_module("out.so"), tvm.cpu())["main"]
    np.testing.assert_allclose(main(tvm.runtime.tensor(rows)).numpy(), expected, rtol=1e-6)
    print(f"a library of {os.path.getsize('out.so')} bytes gives NumPy's result")


JOBS = {"object": large_object, "model": large_model, "small": small_model, "source": c_source}

if __name__ == "__main__":
    with scratch_folder():
        for name in sys.argv[1:] or JOBS:
            {**JOBS, "huge": huge_model}[name]()
