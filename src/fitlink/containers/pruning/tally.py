"""What pruning keeps, drops and has to warn of, added up over all the files of one job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from fitlink.containers.entry import Entry, Origin
from fitlink.containers.pruning.gpus import choose, parse_gpus
from fitlink.diagnostics import Diagnostic, LinkError, error, warning

MOST_PLACES_SHOWN = 5


class Tally:
    def __init__(self, keep: Iterable[str]) -> None:
        self.gpus = parse_gpus([keep] if isinstance(keep, str) else keep)
        self.kept: Counter[str] = Counter()  # Stored bytes, by architecture.
        self.dropped: Counter[str] = Counter()
        self.choices: dict[object, tuple[list[bool], set[str]]] = {}  # Most containers are alike.
        self.served: set[str] = set()
        self.lacking: dict[str, list[Origin]] = {}
        self.warnings: list[Diagnostic] = []

    def choose(self, entries: Sequence[Entry]) -> list[bool]:
        """Whether to keep each entry of one container."""
        targets = tuple((entry.format, entry.target) for entry in entries)
        if targets not in self.choices:
            self.choices[targets] = choose(self.gpus, entries)
        keeps, served = self.choices[targets]
        self.served |= served
        if entries:
            # It is no news that a container lacks another vendor's code, unless it loses all.
            concerned = [gpu for gpu in self.gpus if gpu.format == entries[0].format]
            for gpu in concerned or self.gpus:
                if gpu.name not in served:
                    self.lacking.setdefault(gpu.name, []).append(entries[0].origin)
        return keeps

    def count(self, entries: Sequence[Entry], keeps: Sequence[bool]) -> None:
        for entry, keep in zip(entries, keeps, strict=True):
            if entry.stored:
                (self.kept if keep else self.dropped)[entry.architecture] += entry.stored

    def warn(self, code: str, message: str, place: object) -> None:
        self.warnings.append(warning(code, message, place=str(place)))

    def finish(self, place: str) -> list[Diagnostic]:
        """Return the warnings, or refuse a GPU for which there was nothing anywhere."""
        present = ", ".join(sorted({*self.kept, *self.dropped}))
        if absent := [gpu.name for gpu in self.gpus if gpu.name not in self.served]:
            message = f"there is no code that {' or '.join(absent)} could load"
            notes = [f"there is code for {present}" if present else "no container can be pruned"]
            notes += [f"{each.place}: {each.message}" for each in self.warnings[:MOST_PLACES_SHOWN]]
            raise error("no-code-for-gpu", message, place=place, notes=notes, gpus=absent)
        return self.warnings + [lack_warning(*pair, place) for pair in self.lacking.items()]


def lack_warning(gpu: str, origins: list[Origin], place: str) -> Diagnostic:
    places = [str(origin) for origin in origins]
    subject = "1 container has" if len(places) == 1 else f"{len(places)} containers have"
    notes = places[:MOST_PLACES_SHOWN] + ["..."] * (len(places) > MOST_PLACES_SHOWN)
    message = f"{subject} nothing for {gpu}"
    return warning("container-lacks-gpu", message, place=place, notes=notes, containers=places)


def refusal(place: object, reason: str) -> LinkError:
    return error("cannot-prune", f"cannot prune: {reason}", place=str(place))
