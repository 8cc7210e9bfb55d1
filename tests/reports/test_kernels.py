"""Kernels' figures, against what their compilers and the vendors' tools say."""

import json
import random
import re
import struct
from pathlib import Path

import pytest
from manual import blocks, shell
from support import command, run

import fitlink
from fitlink import LinkError, containers
from fitlink.reports.gpu.tables import template_of
from reports.gpu_programs import code_object, cubin, hip_library


def report_of(*words):
    return json.loads(command("size", *words, "--json").stdout)


def test_amd_figures_equal_the_compilers():
    hip_library("k.so", 32)
    code_object("k.s", 32, "-S")
    expected = {
        name: tuple(
            int(re.search(rf"; {key}:? =? ?(\d+)", text)[1])
            for key in ("codeLenInByte", "NumVgprs", "LDSByteSize", "ScratchSize")
        )
        for name, text in re.findall(
            r"\.amdhsa_kernel (\w+)(.*?; Occupancy)", Path("k.s").read_text(), re.DOTALL
        )
    }
    report = report_of("k.so")
    assert len(expected) == 3
    assert {
        each["symbol"]: (each["code"], each["registers"], each["shared"], each["stack"])
        for each in report["kernels"]
        if each["architecture"] == "gfx1100"
    } == expected
    assert {each["name"]: each["kernels"] for each in report["templates"]} == {
        "demo::reverse": 4,
        "tile": 2,
    }
    assert {each["symbol"] for each in report["spills"]} == {"_ZN4demo7reverseILi32EEEvPVf"}
    assert report["flash"] > sum(each["code"] for each in report["kernels"])


def test_kernels_are_found_wherever_their_code_is():
    code = code_object("k.co", 8)
    containers.create({"gfx1100": code}, "k.hipfb", compress=True)
    command("pack", "k.hipfb", "--symbol=k", "-o", "k.so")
    command("pack", "k.co", "--symbol=k", "-o", "k.o")
    run("ar", "rc", "k.a", "k.o")
    found = [
        [(each["name"], each["code"]) for each in fitlink.size(file).kernels]
        for file in ("k.co", "k.hipfb", "k.so", "k.o", "k.a")
    ]
    assert len(found[0]) == 3
    assert found == found[:1] * 5
    assert not fitlink.size("k.so", kernels=False).kernels


def test_a_cubin_adds_up_and_lists_its_kernels():
    Path("k.cubin").write_bytes(cubin())
    report = report_of("k.cubin")
    keys = ("name", "code", "registers", "shared", "stack", "stack_is_bounded", "spills")
    assert [tuple(each[key] for key in keys) for each in report["kernels"]] == [
        ("big", 256, 40, 1024, 24, True, 2),
        ("small", 128, 12, 0, 8, False, 0),
    ]
    assert (report["flash"], report["ram"]) == (384, 0)
    items = [item for section in report["sections"] for item in section["items"]]
    assert [(item["name"], item["size"]) for item in items] == [("big", 256), ("small", 128)]
    text = command("size", "k.cubin").stdout
    assert "overlap" not in text
    assert re.search(r"128 +12 +0 +8\+ +0 +sm_90 +small", text)


def test_entries_without_figures_are_counted():
    ptx = b".version 8.0\n.target sm_90\n"
    containers.create({"sm_90": cubin(), "compute_90": ptx}, "k.fatbin")
    assert report_of("k.fatbin")["gpu"]["unmeasured"] == {"compute_90": 1}


@pytest.mark.parametrize("old", ["old.cubin", "old.json", "old.fatbin"])
def test_a_diff_and_budgets_follow_each_figure(old):
    Path("old.cubin").write_bytes(cubin(registers=32))
    Path("old.json").write_text(command("size", "old.cubin", "--json").stdout)
    containers.create({"sm_90": "old.cubin"}, "old.fatbin")
    Path("new.cubin").write_bytes(cubin())
    assert report_of("new.cubin", "--diff", old)["diff"]["kernels"] == [
        {"name": "big", "architecture": "sm_90", "figure": "registers"}
        | {"old": 32, "new": 40, "change": 8}
    ]
    command("size", "new.cubin", "--diff", old, "--budget=sm_90.registers=+8")
    failed = command("size", "new.cubin", "--diff", old, "--budget=registers=+7", status=1)
    assert "registers is over its budget by 1 (40 of 39)" in failed.stderr
    assert "big" in failed.stderr


def test_each_budget_holds_at_its_limit_and_fails_below_it():
    Path("k.cubin").write_bytes(cubin())
    limits = {"kernels": 384, "sm_90": 384, "shared": 1024, "spills": 2}
    command("size", "k.cubin", *(f"--budget={name}={most}" for name, most in limits.items()))
    words = [f"--budget={name}={most - 1}" for name, most in limits.items()]
    assert command("size", "k.cubin", *words, status=1).stderr.count("over its budget") == 4
    assert "no bound" in command("size", "k.cubin", "--budget=stack=1M", status=1).stderr


def test_an_old_compilers_silence_is_not_taken_for_no_spills():
    Path("k.cubin").write_bytes(cubin(version=124))
    failed = command("size", "k.cubin", "--budget=spills=100", status=1)
    assert "the compiler of small for sm_90 marks no spills" in failed.stderr
    assert re.search(r"8\+ +0\+ +sm_90 +small", failed.stdout.partition("that spill")[2])


def test_a_report_without_kernels_is_still_compared():
    Path("k.cubin").write_bytes(cubin())
    report = report_of("k.cubin")
    added = ("gpu", "templates", "kernels", "spills")
    Path("old.json").write_text(json.dumps({k: v for k, v in report.items() if k not in added}))
    assert "kernels" not in report_of("k.cubin", "--diff=old.json")["diff"]
    failed = command("size", "k.cubin", "--diff=old.json", "--budget=kernels=+1M", status=1)
    assert "is not known" in failed.stderr


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("void a::b<c<int>, (bool)1>(d<float>*)", "a::b"),
        ("std::enable_if<(3>2), void>::type k<3>(int)", "k"),
        ("void (anonymous namespace)::k<f(int)::'lambda'()>(int)", "{anonymous}::k"),
        ("decltype(g(1)) k<1>()", "k"),
        ("plain", "plain"),
    ],
)
def test_a_name_gives_its_template(name, template):
    assert template_of(name) == template


def test_damaged_code_is_refused_or_read():
    chance, refused = random.Random(1), 0
    for sample in (cubin(), code_object("k.co", 8)):
        for _ in range(400):
            data = bytearray(sample)
            noise = chance.choice([chance.randbytes(1), struct.pack("<i", -1), bytes(4)])
            at = chance.randrange(len(data) - 4)
            data[at : at + len(noise)] = noise
            try:
                fitlink.size(data)
            except LinkError:
                refused += 1
    assert 0 < refused < 800


def test_the_manuals_examples_work():
    hip_library("libkernels.so", 4)
    [(_, commands)] = blocks("docs/kernels.md")
    assert "demo::reverse" in shell(commands)
