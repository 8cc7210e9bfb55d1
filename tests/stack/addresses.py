"""The oracle for the ranges of indexes: every address that a run uses must be in its range."""

import unicorn as uc
from unicorn import arm_const, riscv_const

from fitlink.elf.image import Image
from fitlink.plan import Plan
from fitlink.stack.analysis import Analysis
from fitlink.stack.program import Executable
from stack.emulator import measured_depth

FIRST_ARGUMENTS = {"thumb": arm_const.UC_ARM_REG_R0, "riscv": riscv_const.UC_RISCV_REG_A0}


def check_addresses(path):
    """Return how many indexed accesses had a range, and those that were outside it.
    No function may be under way twice."""
    analysis = Analysis(Executable(Image(path.read_bytes())), Plan(), [])
    program, pointers = analysis.program, analysis.pointers
    listing = pointers.ranges.functions.listing
    # An `it` block is one site, and a helper's code is part of each function that uses it.
    sites, users = {}, {}
    for start in pointers.live:
        for (address, _, _), block in analysis.source[start].blocks.items():
            while address <= block.last:
                end = listing.at(address).end
                sites |= dict.fromkeys(range(address, end), address)
                users.setdefault(address, set()).add(start)
                address = end
    origins, checked, wrong, site = {}, set(), set(), None

    def on_access(machine, kind, address, *_):
        key, spans = (site, kind == uc.UC_MEM_WRITE), []
        for start in users.get(site, set()) & origins.keys():
            spans += [(start, one) for one in pointers.ranges[start].addresses.get(key, [None])]
        if not spans or not all(span for _, span in spans):
            return
        for start, (origin, low, high, stride) in spans:
            beyond = (address - (0 if origin is None else origins[start][origin]) - low) % (1 << 32)
            if beyond <= high - low and not beyond % (stride or 1):
                checked.update([key] if low < high else [])
                return
        wrong.add((program.name_at(min(users[site])), hex(site), hex(address)))

    def watch(machine, address, pointer):
        nonlocal site
        if not origins:
            machine.hook_add(uc.UC_HOOK_MEM_READ | uc.UC_HOOK_MEM_WRITE, on_access)
        site = sites.get(address)
        if address in pointers.live:
            first, count = FIRST_ARGUMENTS[program.cpu.decoder], len(analysis.source.arguments)
            origins[address] = [pointer, *map(machine.reg_read, range(first, first + count))]

    measured_depth(path, watch=watch)
    return len(checked), wrong
