"""The check that a firmware link makes by default, on a stack that its script sizes by hand.

It warns only of a chain of known calls, so that a warning can be trusted. Every firmware link pays
for it, so nothing is decoded or imported unless all the frames together would not fit.
"""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.stack import firmware, frame_sum
from fitlink.stack.tasks import find_kernel_file
from fitlink.targets.cpus import cpu_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.diagnostics import Diagnostic
    from fitlink.elf.image import Image
    from fitlink.plan import Plan

LARGEST_EXCEPTION_FRAME = 108
FRAME_SUMS = {"thumb": frame_sum.sum_thumb_frames, "riscv": frame_sum.sum_riscv_frames}


def check_stacks(image: Image, plan: Plan | None, *, is_reserved: bool) -> list[Diagnostic]:
    """Warn of each chain of known calls that overruns the main stack or a task's."""
    main = None if is_reserved else doubtful_room(image, plan)
    if main is None and not find_kernel_file(image):
        return []

    from fitlink.stack.overrun import find_overruns

    return find_overruns(image, plan, main)


def doubtful_room(image: Image, plan: Plan | None) -> tuple[int, int, bytes] | None:
    """The main stack's top, its room and the data below it, unless anything would fit there."""
    top = firmware.initial_stack_pointer(image)
    room = None if top is None else firmware.find_room(image, top)
    if top is None or room is None:
        return None
    has_frames = plan is not None and plan.stack is not None and bool(plan.stack.frames)
    if not has_frames and sum_frames(image) + LARGEST_EXCEPTION_FRAME <= room[0]:
        return None
    return top, *room


def sum_frames(image: Image) -> int:
    add_up = FRAME_SUMS[cpu_of(image).decoder]
    return sum(
        add_up(bytes(image.contents(section)), section.address)
        for section in image.sections
        if section.flags & elf.SHF_EXECINSTR
    )
