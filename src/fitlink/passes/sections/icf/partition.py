"""Sorting nodes into classes of twins, by partition refinement.

Nodes start in one class for each key. A class then splits if its members' edges lead to
different classes. Only nodes with an edge to one that has just moved are looked at again, and the
largest part of a class stays where it is, so a long chain of calls costs no more than its length.
Hashes only find what to compare: no two nodes are taken for twins on the strength of one.
"""

import cython
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import compare_bytes, fill_bytes
from cython.cimports.fitlink.native.hashing import fold
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Index, Indices, u64
from cython.cimports.fitlink.passes.sections.icf.candidates import Candidates, NodeRef

SALT = cython.declare(u64, 0x9E37_79B9_7F4A_7C15)
LOOK_AHEAD = cython.declare(Index, 8)


@cython.final
@cython.cclass
class Partition:
    arena: Arena
    nodes: NodeRef
    count: Index
    class_count: Index
    slots: Indices
    pending: Indices  # The nodes to look at in this round,
    pending_count: Index
    waiting: Indices  # and in the next.
    waiting_count: Index
    # By node:
    is_waiting: Indices
    has_moved: Indices
    twin: Indices  # The first pending node that agrees with it, which stands for its part.
    part_size: Indices
    part_class: Indices
    first_user: Indices  # Where the nodes with an edge to it start, in `users`.
    users: Indices
    # By class:
    size: Indices
    pending_members: Indices
    largest_part: Indices

    def __init__(self, candidates: Candidates) -> None:
        self.arena = candidates.graph.arena
        self.nodes, self.count = candidates.nodes, candidates.count
        room: u64 = self.count + 3
        self.slots = self.array(4 * room)
        self.pending, self.waiting = self.array(room), self.array(room)
        self.is_waiting, self.has_moved = self.array(room), self.array(room)
        self.twin = self.array(room)
        self.part_size, self.part_class = self.array(room), self.array(room)
        self.first_user, self.size = self.array(room), self.array(room)
        self.pending_members, self.largest_part = self.array(room), self.array(room)

    @cython.cfunc
    def array(self, count: u64) -> Indices:
        return cython.cast(Indices, self.arena.allocate(count * cython.sizeof(Index)))

    def refine(self) -> None:
        """Leave each node's class in its `group`."""
        for number in range(1, self.count + 1):
            self.pending[number - 1] = number
        self.pending_count = self.count
        self.find_twins(True)
        for number in range(1, self.count + 1):
            node, twin = self.nodes + number, self.twin[number]
            node.group = self.new_class() if twin == number else self.nodes[twin].group
            self.size[node.group] += 1
        self.index_users()
        for number in range(1, self.count + 1):
            if self.nodes[number].edge_count:
                self.wait(number)
        while self.waiting_count:
            self.pending, self.waiting = self.waiting, self.pending
            self.pending_count, self.waiting_count = self.waiting_count, 0
            self.find_twins(False)
            self.measure_parts()
            self.split()

    @cython.cfunc
    @cython.exceptval(check=False)
    def new_class(self) -> Index:
        self.class_count += 1
        return self.class_count

    @cython.cfunc
    @cython.exceptval(check=False)
    def wait(self, number: Index) -> cython.void:
        if not self.is_waiting[number] and self.size[self.nodes[number].group] > 1:
            self.is_waiting[number] = True
            self.waiting[self.waiting_count] = number
            self.waiting_count += 1

    @cython.cfunc
    def index_users(self) -> None:
        """Reverse the edges. A node that is alone in its class cannot split, so it needs none."""
        starts = self.first_user
        for number in range(1, self.count + 1):
            node = self.nodes + number
            if self.size[node.group] == 1:
                node.edge_count = 0
            for i in range(node.edge_count):
                starts[node.edges[i]] += 1
        for number in range(1, self.count + 2):
            starts[number] += starts[number - 1]
        self.users = self.array(starts[self.count])
        for number in range(1, self.count + 1):
            node = self.nodes + number
            for i in range(node.edge_count):
                starts[node.edges[i]] -= 1
                self.users[starts[node.edges[i]]] = number

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_twins(self, by_key: cython.bint) -> cython.void:
        mask: u64 = 1
        while mask < 2 * cython.cast(u64, self.pending_count):
            mask = 2 * mask + 1
        fill_bytes(self.slots, 0, (mask + 1) * cython.sizeof(Index))
        for i in range(self.pending_count):
            if i + LOOK_AHEAD < self.pending_count:
                ahead = self.nodes + self.pending[i + LOOK_AHEAD]
                prefetch(ahead.key.data + (0 if by_key else ahead.key.size))
            number = self.pending[i]
            node = self.nodes + number
            if not by_key:
                node.digest = self.hash_edges(node)
            position: u64 = node.digest & mask
            while self.slots[position]:
                other = self.nodes + self.slots[position]
                if other.digest == node.digest and (
                    _keys_equal(node, other) if by_key else self.edges_agree(node, other)
                ):
                    break
                position = (position + 1) & mask
            self.twin[number] = self.slots[position] = self.slots[position] or number

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def hash_edges(self, node: NodeRef) -> Index:
        state = fold(node.group ^ SALT, SALT)
        for i in range(node.edge_count):
            state = fold(state + self.nodes[node.edges[i]].group, SALT)
        return state

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def edges_agree(self, node: NodeRef, other: NodeRef) -> cython.bint:
        if node.group != other.group:
            return False
        for i in range(node.edge_count):
            if self.nodes[node.edges[i]].group != self.nodes[other.edges[i]].group:
                return False
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def measure_parts(self) -> cython.void:
        for i in range(self.pending_count):
            number = self.pending[i]
            group = self.nodes[number].group
            self.is_waiting[number] = self.part_size[number] = self.part_class[number] = 0
            self.pending_members[group] = self.largest_part[group] = 0
        for i in range(self.pending_count):
            twin, group = self.twin[self.pending[i]], self.nodes[self.pending[i]].group
            self.pending_members[group] += 1
            self.part_size[twin] += 1
            if self.part_size[twin] > self.part_size[self.largest_part[group]]:
                self.largest_part[group] = twin
        # The members that are not pending agree with none that are, and it is they that stay.
        for i in range(self.pending_count):
            group = self.nodes[self.pending[i]].group
            if self.pending_members[group] == self.size[group]:
                self.part_class[self.largest_part[group]] = group

    @cython.cfunc
    @cython.exceptval(check=False)
    def split(self) -> cython.void:
        for i in range(self.pending_count):
            number = self.pending[i]
            node, twin = self.nodes + number, self.twin[number]
            if not self.part_class[twin]:
                self.part_class[twin] = self.new_class()
                self.size[self.class_count] = self.part_size[twin]
                self.size[node.group] -= self.part_size[twin]
            self.has_moved[number] = self.part_class[twin] != node.group
            node.group = self.part_class[twin]
        for i in range(self.pending_count):
            number = self.pending[i]
            if self.has_moved[number]:
                for user in range(self.first_user[number], self.first_user[number + 1]):
                    self.wait(self.users[user])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _keys_equal(node: NodeRef, other: NodeRef) -> cython.bint:
    size = node.key.size
    return size == other.key.size and not compare_bytes(node.key.data, other.key.data, size)
