"""Why nothing fits: a small set of items that cannot go together, and the bytes missing."""

from collections.abc import Sequence

from fitlink.diagnostics import LinkError, error
from fitlink.placement.budget import Budget
from fitlink.placement.line import AddressLine, allowed_ranges, busiest_slice, lifetime
from fitlink.placement.model import Item
from fitlink.placement.packing import Packer
from fitlink.placement.search import FitResult

MOST_NAMED = 12
TRIALS_IN_A_BUDGET = 100
STEPS_PER_ITEM = 4000  # To set up a trial.


def refusal(
    message: str, items: Sequence[Item], missing: int, source: str, *, proved: bool = True
) -> LinkError:
    largest = sorted(items, key=lambda item: -item.size)
    notes = [describe(item) for item in largest[:MOST_NAMED]]
    if len(items) > MOST_NAMED:
        notes.append(f"and {len(items) - MOST_NAMED} smaller items")
    if not proved:
        notes.append("a layout may exist: a higher effort searches for longer")
    return error(
        "does-not-fit" if proved else "no-fit-found",
        f"{'proved impossible' if proved else 'no layout found'}: {message}",
        place=source,
        notes=notes,
        items=[item.name for item in largest],
        missing=missing,
        proved=proved,
    )


def describe(item: Item) -> str:
    rules = [
        f"{item.name}: {item.size} bytes",
        item.align > 1 and f"aligned to {item.align}",
        item.address is not None and f"pinned to {item.address:#x}",
        item.min_address > 0 and f"at or above {item.min_address:#x}",
        item.banks is not None and f"in banks {list(item.banks)}",
        item.live is not None and f"live {list(item.live)}",
    ]
    return ", ".join(rule for rule in rules if rule)


def names_of(line: AddressLine) -> str:
    return " and ".join(region.name for region, _ in line.regions)


def unplaceable(line: AddressLine, item: Item, source: str) -> LinkError:
    """Explain an item that has no place even in empty memory."""
    rooms = []
    for region, _ in line.regions:
        for start, end in allowed_ranges(region, item):
            first = max(start, item.min_address)
            first += -first % item.align
            if item.address is None:
                rooms.append(end - first)
            elif first <= item.address < end and item.address % item.align == 0:
                rooms.append(end - item.address)
    room = max([0, *rooms])
    if room:
        reason = f"it has room for {room} bytes, so {item.size - room} bytes are missing"
    elif item.address is not None and item.address % item.align:
        reason = "its address is not a multiple of its alignment"
    else:
        extents = ", ".join(
            f"{region.name} starts at {region.origin:#x}"
            + ("" if region.size is None else f" and ends at {region.origin + region.size:#x}")
            for region, _ in line.regions
        )
        reason = f"no address meets all its rules ({extents})"
    return refusal(f"{item.name} cannot be placed: {reason}", [item], item.size - room, source)


def not_found(line: AddressLine, items: Sequence[Item], packer: Packer, source: str) -> LinkError:
    missing = packer.bytes_of(packer.left_out)
    message = (
        f"the search ran out of effort in {names_of(line)}; first fit left out {missing} bytes"
    )
    return refusal(
        message, [items[piece] for piece in packer.left_out], missing, source, proved=False
    )


def impossible(line: AddressLine, items: Sequence[Item], budget: Budget, source: str) -> LinkError:
    """Explain items that are proved not to fit."""
    shapes = line.shapes(items)
    busiest = busiest_slice(shapes)
    pairs = zip(items, shapes, strict=True)
    live = [item for item, shape in pairs if shape.first_slice <= busiest < shape.end_slice]
    if sum(item.size for item in live) > line.length:
        return overloaded(line, live, source)
    core = reduce_to_core(line, items, budget)
    missing, name = least_cut(line, core, budget)
    message = (
        f"these {len(core)} items cannot go together in {names_of(line)}: "
        f"{missing} bytes are missing ({name} would have to shrink by that much)"
    )
    return refusal(message, core, missing, source)


def overloaded(line: AddressLine, live: list[Item], source: str) -> LinkError:
    total = sum(item.size for item in live)
    core, excess = [], -line.length
    for item in sorted(live, key=lambda item: -item.size):
        if excess <= 0:
            core.append(item)
            excess += item.size
    moment = max(lifetime(item)[0] for item in live)
    when = f" at time {moment}" if isinstance(moment, int) else ""
    message = (
        f"{total} bytes are live together{when} in the {line.length} of {names_of(line)}: "
        f"{total - line.length} bytes are missing, and these alone are too many"
    )
    return refusal(message, core, total - line.length, source)


def trial(line: AddressLine, items: Sequence[Item], budget: Budget) -> FitResult:
    items = [item for item in items if item.size]
    if not items:
        return FitResult.FOUND
    if budget.left <= 0:
        return FitResult.UNDECIDED
    budget.spend(STEPS_PER_ITEM * len(items))
    share = budget.share(budget.steps // TRIALS_IN_A_BUDGET)
    return Packer(line.shapes(items)).fit(line.length, share)


def reduce_to_core(line: AddressLine, items: Sequence[Item], budget: Budget) -> list[Item]:
    """Drop ever shorter runs of items, small free ones first, while the rest still cannot fit."""
    core = sorted(items, key=lambda item: (item.address is not None, bool(item.banks), item.size))
    length = len(core)
    while length > 1:
        length = (length + 1) // 2
        start = 0
        while start < len(core) and budget.left > budget.steps // 2:
            rest = core[:start] + core[start + length :]
            if trial(line, rest, budget) is FitResult.IMPOSSIBLE:
                core = rest
            else:
                start += length
    return core


def least_cut(line: AddressLine, core: list[Item], budget: Budget) -> tuple[int, str]:
    """Bisect for the fewest bytes that one item must lose before they all fit."""
    cuts = []
    for position, item in enumerate(core[-MOST_NAMED:], max(0, len(core) - MOST_NAMED)):
        too_little, enough = 0, item.size
        while enough - too_little > 1:
            cut = (too_little + enough) // 2
            shrunk = [*core[:position], item._replace(size=item.size - cut), *core[position + 1 :]]
            if trial(line, shrunk, budget) is FitResult.FOUND:
                enough = cut
            else:
                too_little = cut
        cuts.append((enough, item.name))
    return min(cuts)
