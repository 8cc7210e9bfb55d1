"""Which entries of a container a GPU's runtime would load.

NVIDIA's rules are in the CUDA Programming Guide ("Binary Compatibility", "Feature Availability"),
and AMD's in LLVM's AMDGPUUsage ("Target ID", "Generic Processor Versioning"). Where they leave the
choice open, every candidate is kept. So is any entry that these rules do not describe.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from fitlink.containers.entry import Entry
from fitlink.diagnostics import error

CUDA_NAME = re.compile(r"(sm|compute|lto)_([1-9][0-9]{1,2})([af]?)")
TEGRA = {32, 53, 62, 72, 87, 88, 101, 110}  # NVIDIA promises these no cubin but their own.

AMD_NAME = re.compile(
    r"(gfx[0-9]{1,2}[0-9][0-9a-f]|gfx[0-9-]+generic)((?::(?:xnack|sramecc)[+-])*)"
)
HIP_ID = re.compile(r"(hip|hipv4|hcc)-(amdgcn|spirv64)-amd-amdhsa-.*")
SPIRV = "amdgcnspirv"
MODES = [{f"sramecc{ecc}", f"xnack{xnack}"} for ecc, xnack in product("+-", repeat=2)]
GENERIC = {
    "gfx9-generic": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "gfx9-4-generic": "gfx940 gfx941 gfx942 gfx950",
    "gfx10-1-generic": "gfx1010 gfx1011 gfx1012 gfx1013",
    "gfx10-3-generic": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153",
    "gfx12-generic": "gfx1200 gfx1201",
}
GENERIC_FOR = {member: name for name, members in GENERIC.items() for member in members.split()}


class Code(NamedTuple):
    """What an entry was built for. Entries that are alike in this are kept or dropped together."""

    format: str
    kind: str  # sm, compute or lto; or an AMD processor.
    number: int = 0
    variant: str = ""
    features: frozenset[str] = frozenset()


class Choice(NamedTuple):
    kept: set[Code]
    served: bool


class NvidiaGpu(NamedTuple):
    name: str
    number: int
    only_ptx: bool
    format: str = "cuda"

    def choose(self, codes: set[Code]) -> Choice:
        ptx = self.newest(codes, "compute")
        if self.only_ptx:
            return Choice(ptx, bool(ptx))
        promised = {
            code
            for code in codes
            if code.number == self.number or not TEGRA & {code.number, self.number}
        }
        sure, likely = self.newest(promised, "sm"), self.newest(codes, "sm")
        kept = (sure or ptx) | likely | self.newest(codes, "lto")
        return Choice(kept, bool(kept))

    def newest(self, codes: set[Code], kind: str) -> set[Code]:
        usable = [code for code in codes if code.kind == kind and self.runs(code)]
        best = max((code.number for code in usable), default=0)
        return {code for code in usable if code.number == best}

    def runs(self, code: Code) -> bool:
        if code.variant == "a":
            return code.number == self.number
        if code.variant == "f" or code.kind == "sm":
            return code.number <= self.number and code.number // 10 == self.number // 10
        return code.number <= self.number


class AmdGpu(NamedTuple):
    name: str
    processor: str
    features: frozenset[str]
    format: str = "hip"

    def choose(self, codes: set[Code]) -> Choice:
        """A feature that is not named may be on or off, so each setting gets its own code."""
        kept: set[Code] = set()
        for mode in filter(self.features.issubset, MODES):
            usable = [code for code in codes if code.features <= mode]
            for kind in (self.processor, GENERIC_FOR.get(self.processor), SPIRV):
                if found := {code for code in usable if code.kind == kind}:
                    kept |= found
                    break
        if self.processor in GENERIC_FOR or any(code.kind == self.processor for code in kept):
            return Choice(kept, bool(kept))
        # A processor that is newer than the table may have joined its generation's generic target.
        generation = self.processor[:-2] + "-"
        is_newer = generation != "gfx9-" or self.processor > "gfx950"
        kept |= {code for code in codes if is_newer and code.kind.startswith(generation)}
        return Choice(kept, bool(kept))


Gpu = NvidiaGpu | AmdGpu


def parse_gpus(names: Iterable[str]) -> list[Gpu]:
    words = dict.fromkeys(word for name in names for word in name.split(","))
    return [parse_gpu(word) for word in words or [""]]


def parse_gpu(name: str) -> Gpu:
    if (cuda := CUDA_NAME.fullmatch(name)) and cuda[1] != "lto":
        return NvidiaGpu(name, int(cuda[2]), only_ptx=cuda[1] == "compute")
    if (amd := AMD_NAME.fullmatch(name)) and not amd[1].endswith("generic"):
        gpu = AmdGpu(name, amd[1], features_in(amd[2]))
        if any(map(gpu.features.issubset, MODES)):
            return gpu
    notes = ["name a GPU as in sm_90, gfx942 or gfx90a:xnack-"]
    raise error("bad-target", f"{name!r} is not a GPU", notes=notes)


def features_in(suffix: str) -> frozenset[str]:
    return frozenset(suffix.split(":")[1:])


def code_of(entry: Entry) -> Code | None:
    """None is for an entry that no rule here describes, such as the host's."""
    if entry.format == "cuda":
        cuda = CUDA_NAME.fullmatch(entry.target)
        return Code("cuda", cuda[1], int(cuda[2]), cuda[3]) if cuda else None
    if not HIP_ID.fullmatch(entry.target):
        return None
    if entry.architecture == SPIRV:
        return Code("hip", SPIRV)
    amd = AMD_NAME.fullmatch(entry.architecture)
    if not amd or (amd[1].endswith("generic") and amd[1] not in GENERIC):
        return None
    return Code("hip", amd[1], features=features_in(amd[2]))


def choose(gpus: Sequence[Gpu], entries: Sequence[Entry]) -> tuple[list[bool], set[str]]:
    """Return whether to keep each entry, and the names of the GPUs that have something to load."""
    codes = [code_of(entry) for entry in entries]
    kept: set[Code] = set()
    served = set()
    for gpu in gpus:
        choice = gpu.choose({code for code in codes if code and code.format == gpu.format})
        kept |= choice.kept
        if choice.served:
            served.add(gpu.name)
    return [code is None or code in kept for code in codes], served
