"""Recursion with limits: the exact search, and the sum that takes over when it is too large."""

import random

import pytest

from fitlink import measure_stack
from fitlink.plan import Plan, Stack
from fitlink.stack import depth
from stack.programs import build


def recursive_program(callees, frames):
    lines = [".syntax unified; .thumb; .global start; .thumb_func; start: bl f0; b ."]
    for number, (targets, frame) in enumerate(zip(callees, frames, strict=True)):
        calls = "".join(f"cbz r0, 1f; bl f{target}; 1:" for target in targets)
        body = (
            f"push {{r4, lr}}; sub sp, #{frame - 8}; {calls} add sp, #{frame - 8}; pop {{r4, pc}}"
        )
        lines.append(f".thumb_func; f{number}: {body}")
    return build("thumb2", "\n".join(lines) + "\n", suffix=".s")


def bound(program, limits):
    return measure_stack(program, plan=Plan(stack=Stack(recursion=limits)))["start"].bytes


def test_chain_that_is_longer_than_pythons_recursion():
    callees = [[number + 1] for number in range(1199)] + [[]]
    assert bound(recursive_program(callees, [16] * 1200), {}) == 16 * 1200


def test_many_limits_in_one_cycle_have_a_bound():
    callees = [[(number * step + step) % 40 for step in (1, 2, 3)] for number in range(40)]
    # Twice round the ring is a real chain.
    assert 640 <= bound(recursive_program(callees, [8] * 40), {"f*": 2}) <= 648


@pytest.mark.parametrize("seed", range(8))
def test_sum_is_never_below_the_search(seed, monkeypatch):
    generator = random.Random(seed)
    limits = {f"f{number}": generator.randint(1, 3) for number in (1, 3, 4)}
    # Only a limited function is called by a later one, so every cycle has a limit.
    choices = [sorted({1, 3, 4, *range(number + 1, 8)}) for number in range(8)]
    callees = [generator.sample(ones, 2) for ones in choices]
    program = recursive_program(callees, [8 * generator.randint(1, 9) for _ in callees])
    exact = bound(program, limits)
    monkeypatch.setattr(depth, "MOST_COUNTS", 0)
    assert exact <= bound(program, limits)
