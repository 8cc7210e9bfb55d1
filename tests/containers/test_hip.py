"""HIP bundles, against clang and its bundler."""

import json
import random
from pathlib import Path

import pytest
from support import ENVIRONMENT, command, run

from fitlink import containers

BUNDLER = "clang-offload-bundler-22"
HOST = "host-x86_64-unknown-linux-gnu"
GPU = "hipv4-amdgcn-amd-amdhsa--"
ARCHITECTURES = ["gfx1100", "gfx90a:xnack+"]
BOTH = [f"--offload-arch={name}" for name in ARCHITECTURES]


def bundler(entries, *flags):
    run(
        *[BUNDLER, "-type=o", "-output=reference", "-targets=" + ",".join(entries), *flags],
        *[f"-input={file}" for file in entries.values()],
    )
    return Path("reference").read_bytes()


@pytest.mark.parametrize("seed", range(12))
def test_created_bundles_equal_the_bundlers(seed):
    chance = random.Random(seed)
    names = ["gfx90a:xnack+", "gfx942:sramecc+:xnack-", "gfx1100", "gfx11-generic"]
    targets = [HOST, *(GPU + name for name in chance.sample(names, chance.randint(1, 4)))]
    chance.shuffle(targets)
    entries = {target: f"{index}.co" for index, target in enumerate(targets)}
    for file in entries.values():
        Path(file).write_bytes(chance.randbytes(chance.choice([0, 1, 4096, 9999])))
    alignment = chance.choice([1, 16, 4096])
    expected = bundler(entries, f"-bundle-align={alignment}")
    assert containers.create(entries, alignment=alignment) == expected


def test_a_bundle_without_a_host_entry_equals_the_bundlers():
    Path("k.co").write_bytes(b"code")
    command("fatbin", "create", "gfx942=k.co", "--no-host", "--align=1", "-o", "ours")
    assert Path("ours").read_bytes() == bundler({GPU + "gfx942": "k.co"})


def test_the_defaults_make_what_the_driver_makes(hipcc):
    expected = hipcc("k", "k.hipfb", "--cuda-device-only", *BOTH)
    words = []
    for name in ARCHITECTURES:
        hipcc("k", name, "--cuda-device-only", "--no-gpu-bundle-output", f"--offload-arch={name}")
        words.append(f"{name}={name}")
    command("fatbin", "create", *words, "-o", "ours")
    assert Path("ours").read_bytes() == expected


def test_the_bundler_unpacks_a_compressed_bundle():
    code = random.Random(1).randbytes(5000) * 9
    containers.create({"gfx942": code}, "ours", compress=True)
    assert Path("ours").stat().st_size < 6000
    run(BUNDLER, "-type=o", "-unbundle", "-input=ours", "-output=out", f"-targets={GPU}gfx942")
    assert Path("out").read_bytes() == code


def test_code_comes_out_of_every_host_file_as_it_was_compiled(hipcc, monkeypatch):
    expected = []
    for name, version in [("a", None), ("bb", "3"), ("ccc", None), ("dddd", "2")]:
        expected.append(b"")
        for gpu in BOTH:
            expected.append(hipcc(name, "co", "--cuda-device-only", "--no-gpu-bundle-output", gpu))
        monkeypatch.setitem(ENVIRONMENT, "COMPRESSED_BUNDLE_FORMAT_VERSION", version or "3")
        hipcc(name, f"{name}.o", *BOTH, *["--offload-compress"] * bool(version))
    objects = ["a.o", "bb.o", "ccc.o", "dddd.o"]
    Path("main.c").write_text("int main(void) { return 0; }")
    run("gcc", "-shared", *objects, "-o", "mixed.so")
    run("gcc", "main.c", *objects, "-Wl,--unresolved-symbols=ignore-all", "-s", "-o", "mixed")
    run("ar", "rc", "mixed.a", "main.c", *objects)
    run("ar", "rcT", "thin.a", *objects)
    for file in ["mixed.so", "mixed", "mixed.a", "thin.a"]:
        paths = containers.extract(file, f"{file}.out")
        assert [Path(path).read_bytes() for path in paths] == expected

    listing = json.loads(command("fatbin", "list", "mixed.so", "--json").stdout)
    assert [entry["size"] for entry in listing["entries"]] == list(map(len, expected))
    assert [entry["compression"] for entry in listing["entries"][::3]] == [None, "zstd"] * 2
    [cost] = [cost for cost in listing["architectures"] if cost["architecture"] == "gfx1100"]
    assert cost["size"] == sum(map(len, expected[1::3])) > cost["stored"]
    rows = [line.split() for line in command("fatbin", "list", "mixed.so").stdout.splitlines()]
    assert ["gfx1100", ".hip_fatbin", "4", str(cost["size"])] in [row[:4] for row in rows]

    paths = command("fatbin", "extract", "mixed.so", "-o", "one", "--only=gfx90a").stdout.split()
    assert [Path(path).read_bytes() for path in paths] == expected[2::3]


@pytest.mark.parametrize("driver", ["--no-offload-new-driver", "--offload-new-driver"])
def test_relocatable_device_code_is_found_as_bitcode(hipcc, driver):
    hipcc("k", "k.o", "-fgpu-rdc", driver, *BOTH)
    entries = [entry for entry in containers.read("k.o") if entry.architecture != "host"]
    assert [entry.architecture for entry in entries] == ARCHITECTURES
    [path] = containers.extract("k.o", "out", ["gfx1100"])
    assert '"target-cpu"="gfx1100"' in run("llvm-dis-22", path, "-o", "-").stdout


@pytest.mark.parametrize(
    ("target", "architecture"),
    [
        ("hip-amdgcn-amd-amdhsa-gfx906", "gfx906"),
        ("hip-amdgcn-amd-amdhsa-gfx10-3-generic", "gfx10-3-generic"),
        ("hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-", "gfx90a:xnack-"),
        ("hip-amdgcn-amd-amdhsa-unknown-gfx942", "gfx942"),
        ("hip-spirv64-amd-amdhsa--amdgcnspirv", "amdgcnspirv"),
        ("host-x86_64-unknown-linux", "host"),
    ],
)
def test_an_id_gives_its_architecture(target, architecture):
    assert containers.hip.architecture_of(target) == architecture


def test_a_program_without_gpu_code_is_not_an_error():
    assert "holds no GPU code" in command("fatbin", "list", "/bin/sh").stdout


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["gfx942"], 2, "TARGET=FILE"),
        (["radeon=k"], 1, "'radeon' is not a GPU target"),
        (["gfx942=k", f"{GPU}gfx942=k"], 1, "gfx942 is given 2 times"),
        (["gfx942=k", "sm_90=k"], 1, "both CUDA and HIP"),
        (["gfx942=absent"], 1, "absent: cannot read"),
        (["gfx942=k", "--align=0"], 1, "not a power of two"),
    ],
)
def test_a_bad_request_leaves_the_output_alone(words, status, message):
    Path("k").write_bytes(b"code")
    Path("out").write_bytes(b"precious")
    assert message in command("fatbin", "create", *words, "-o", "out", status=status).stderr
    assert Path("out").read_bytes() == b"precious"
