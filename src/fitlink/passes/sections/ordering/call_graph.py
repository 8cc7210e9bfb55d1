"""Ordering sections by a profile of their calls, so that hot code takes few pages.

This is call-chain clustering, from Ottoni and Maher's "Optimizing Function Placement for
Large-Scale Data-Center Applications" (CGO 2017). From the hottest function down, each one's cluster
goes after that of its most frequent caller. The clusters are then sorted by calls per byte.
"""

import cython
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.types import Index, u64

LARGEST_CLUSTER = cython.declare(u64, 1 << 20)
LEAST_SHARE = cython.declare(cython.double, 0.1)  # Of a function's calls, for a caller to count.
MOST_DILUTION = cython.declare(cython.double, 8)  # Of the caller's density, by a join.


@cython.final
@cython.cclass
class Cluster:
    """It begins as one section, and `caller` and its counts are always that one's."""

    sections: list[int]
    size: u64
    weight: cython.double
    calls: cython.double
    caller: Index
    calls_by_caller: cython.double

    @cython.cfunc
    def density(self) -> cython.double:
        return self.weight / self.size if self.size else 0


def order_by_calls(graph: Graph, calls: list[tuple[int, int, int]]) -> list[int]:
    clusters = _single_clusters(graph, calls)
    joined: dict[int, int] = {}  # From the first section of a cluster to one of its new home.
    cluster: Cluster
    home: Cluster
    for cluster in _densest_first(list(clusters.values())):
        if not cluster.caller or cluster.calls_by_caller <= LEAST_SHARE * cluster.calls:
            continue
        leader = _leader(joined, cluster.caller)
        home = clusters[leader]
        size = home.size + cluster.size
        is_diluted = (home.weight + cluster.weight) * MOST_DILUTION < home.density() * size
        if home is not cluster and size <= LARGEST_CLUSTER and not is_diluted:
            joined[cluster.sections[0]] = leader
            home.sections += cluster.sections
            home.size, home.weight = size, home.weight + cluster.weight
            cluster.sections = []
    order = []
    for cluster in _densest_first(list(clusters.values())):
        order += cluster.sections
    return order


@cython.cfunc
def _single_clusters(graph: Graph, calls: list[tuple[int, int, int]]) -> dict[int, Cluster]:
    totals: dict[tuple[int, int], int] = {}
    caller: Index
    callee: Index
    for caller, callee, count in calls:
        # Sections of different output sections cannot be neighbours.
        if graph.sections[caller].output == graph.sections[callee].output:
            totals[caller, callee] = totals.get((caller, callee), 0) + count
    clusters: dict[int, Cluster] = {}
    cluster: Cluster
    for (caller, callee), count in totals.items():
        for section in (caller, callee):
            if section not in clusters:
                cluster = clusters[section] = Cluster()
                cluster.sections = [section]
                cluster.size = graph.sections[cython.cast(Index, section)].size
        cluster = clusters[callee]
        cluster.weight = cluster.calls = cluster.calls + count
        if caller != callee and count > cluster.calls_by_caller:
            cluster.caller, cluster.calls_by_caller = caller, count
    return clusters


@cython.cfunc
def _densest_first(clusters: list[Cluster]) -> list[Cluster]:
    keys = [-cython.cast(Cluster, cluster).density() for cluster in clusters]
    return [clusters[position] for position in sorted(range(len(keys)), key=keys.__getitem__)]


@cython.cfunc
def _leader(joined: dict[int, int], section: int) -> int:
    """The first section of the cluster that a section is in. The path there is halved."""
    while section in joined:
        joined[section] = joined.get(joined[section], joined[section])
        section = joined[section]
    return section
