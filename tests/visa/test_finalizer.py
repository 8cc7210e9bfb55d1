"""Intel's finalizer, GenX_IR, as the judge: it must make the same machine code from our output."""

import os
import shutil
from pathlib import Path

import pytest
from support import run
from visa.objects import SAMPLES, decode, names, samples

from fitlink import visa

# Published objects (see samples/README.md), and the platform if GenX_IR can finalize them.
PUBLISHED = {
    "v31_histogram_skl.isa": None,
    "v31_fcopy_hsw.isa": "BDW",
    "v32_scd_bdw.isa": "BDW",
    "v32_gpuinit_bdw_stripped.isa": None,
    "v33_histogram_skl.isa": None,
    "v35_gpuinit_icllp.isa": "ICLLP",
    "v36_gpuinit_tgllp.isa": "TGLLP",
    "v36_coarseintra_tgllp.isa": "TGLLP",
}


def finalize(folder, *arguments, platform="TGLLP"):
    """Run GenX_IR, and return the machine code of each kernel by the name of its file."""
    run("GenX_IR", *arguments, "-platform", platform, "-binary", cwd=folder)
    code = {path.name: path.read_bytes() for path in folder.iterdir() if path.name.endswith(".dat")}
    assert code
    assert all(code.values())
    return code


def from_binary(folder, image, platform="TGLLP"):
    folder = Path(folder)
    folder.mkdir()
    (folder / "input.isa").write_bytes(image)
    return finalize(folder, "input.isa", "-output", platform=platform)


def from_text(*stems):
    folder = Path(shutil.copytree(SAMPLES, "text"))
    (folder / "all.txt").write_text("".join(f"{stem}.visaasm\n" for stem in stems), newline="\n")
    return finalize(folder, f"{stems[0]}.visaasm", "-isaasmNamesOutputFile", "all.txt")["all.dat"]


@pytest.mark.parametrize("version", [(3, 6), (3, 7), (3, 8), (4, 0), (4, 1)])
def test_a_link_gives_the_code_that_its_text_gives(version):
    inputs = []
    for name, data in samples("lib.isa", "kernel.isa", "mid.isa"):
        contents = visa.read(name, data)
        contents.version = type(contents.version)(*version)
        inputs.append((name, data if version == (3, 6) else visa.write(contents)))
    linked = visa.link(inputs)
    assert not linked.warnings
    assert decode(linked.image).version == version
    assert from_binary("ours", linked.image) == {".dat": from_text("kernel", "mid", "leaf")}


def test_the_comparison_notices_an_unused_function():
    image = visa.link(samples("kernel.isa", "mid.isa", "lib.isa")).image
    assert from_binary("ours", image)[".dat"] != from_text("kernel", "mid", "leaf", "unused")


def test_an_indirect_call_gives_the_code_that_its_text_gives():
    image = visa.link(samples("kernel_indirect.isa", "mid.isa", "lib.isa")).image
    assert names(decode(image).functions) == ["leaf"]
    assert from_binary("ours", image) == {".dat": from_text("kernel_indirect", "leaf")}


@pytest.mark.parametrize(("name", "platform"), PUBLISHED.items())
def test_a_published_object(name, platform):
    folder = os.environ.get("FITLINK_VISA_PUBLISHED")
    if not folder:
        pytest.skip("FITLINK_VISA_PUBLISHED does not name a folder of Intel's published objects")
    data = Path(folder, name).read_bytes()
    original = decode(data)
    linked = visa.link([(name, data)])
    assert not linked.warnings
    assert decode(linked.image) == decode(visa.write(visa.read(name, data))) == original
    before = platform and from_binary("before", data, platform)
    if before:
        assert len(before) == len(original.kernels)
        assert from_binary("after", linked.image, platform) == before

    alone = {}
    for kernel in original.kernels:
        image = visa.link([(name, data)], [kernel.name]).image
        assert decode(image).kernels == [kernel]
        if before:
            alone |= from_binary(kernel.name, image, platform)
    assert alone == (before or {})
