"""The processors that fitlink links for. Each has a record in `cpus`, and a folder for the rest."""

from __future__ import annotations

from fitlink.targets.cpus import CPUS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.targets.base import Target

_imported: dict[tuple[str, str], type[Target]] = {}


def target_class(machine: int, word_size: int) -> type[Target]:
    """Import a processor's folder, which is not done until it is needed."""
    folder, name = key = CPUS[machine, word_size].target
    if key not in _imported:
        _imported[key] = getattr(__import__(f"{__name__}.{folder}.target", fromlist=[name]), name)
    return _imported[key]
