"""The processors that fitlink links for. Each has a record in `cpus`, and a folder for the rest."""

from __future__ import annotations

from fitlink.targets.cpus import CPUS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.targets.base import Target


def target_class(machine: int, word_size: int) -> type[Target]:
    """Import a processor's folder, which is not done until it is needed."""
    folder, name = CPUS[machine, word_size].target
    found: type[Target] = getattr(__import__(f"{__name__}.{folder}.target", fromlist=[name]), name)
    return found
