"""Shell-style globs, singly and by the thousand.

A set keeps its patterns in a trie of their literal prefixes, so a name is tried only against those
that begin as it does.
"""

import cython
from cython.cimports.fitlink.model.patterns import (
    Pattern,
    PatternVector,
    TrieNode,
    TrieNodeVector,
)
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.hashing import (
    HashTable,
    Slot,
    SlotRef,
    first_slot,
    make_room,
    next_slot,
)
from cython.cimports.fitlink.native.memory import Arena, push
from cython.cimports.fitlink.native.types import Bytes, Index, u8, u32, u64

SPREAD = cython.declare(u32, 0x9E37_79B9)


class PatternSet:
    """Patterns numbered from 1 in the order added. The first that matches wins."""

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.nodes: TrieNodeVector
        self.edges: HashTable
        self.patterns: PatternVector
        make_room(arena, cython.address(self.edges), 0)
        push(arena, cython.address(self.nodes), cython.sizeof(TrieNode))
        push(arena, cython.address(self.patterns), cython.sizeof(Pattern))

    def add(self, pattern: bytes, literal: cython.bint = False) -> Index:
        text = span_of(pattern)
        node: Index = 0
        done: u64 = 0
        while done < text.size and (literal or text.data[done] not in b"*?[\\"):
            node = self.descend(node, text.data[done])
            done += 1
        number = self.patterns.count
        added = push(self.arena, cython.address(self.patterns), cython.sizeof(Pattern))
        row = self.patterns.data + added
        row.rest_size = text.size - done
        row.rest = self.arena.copy(text.data + done, row.rest_size)
        end = self.nodes.data + node
        if end.patterns:
            self.patterns.data[end.last_pattern].next = number
        else:
            end.patterns = number
        end.last_pattern = number
        return number

    def descend(self, parent: Index, letter: u8) -> Index:
        make_room(self.arena, cython.address(self.edges), self.nodes.count)
        slot = _edge(self, parent, letter)
        if not slot.value:
            child = push(self.arena, cython.address(self.nodes), cython.sizeof(TrieNode))
            self.nodes.data[child].parent, self.nodes.data[child].letter = parent, letter
            slot[0] = Slot(child, _edge_hash(parent, letter))
        return slot.value

    def accepts(self, pattern: Index, context: cython.p_void) -> cython.bint:
        """A subclass's further condition on a pattern."""
        return True

    def first_match(self, text: Bytes, size: u64, context: cython.p_void) -> Index:
        nodes = self.nodes.data
        patterns = self.patterns.data
        best = self.patterns.count
        node: Index = 0
        for done in range(size + 1):
            number = nodes[node].patterns
            while number and number < best:
                row = patterns + number
                if glob_matches(row.rest, row.rest_size, text + done, size - done) and self.accepts(
                    number, context
                ):
                    best = number
                number = row.next
            node = _edge(self, node, text[done]).value if done < size else 0
            if not node:
                break
        return best if best < self.patterns.count else 0

    def match(self, name: bytes) -> int:
        text = span_of(name)
        return self.first_match(text.data, text.size, cython.NULL)


def matches(pattern: bytes, name: bytes) -> bool:
    return glob_matches(span_of(pattern).data, len(pattern), span_of(name).data, len(name)) != 0


def glob_matches(pattern: Bytes, pattern_size: u64, text: Bytes, size: u64) -> cython.bint:
    """Only the latest star is ever retried, which bounds the work by the product of the sizes."""
    at: u64 = 0
    done: u64 = 0
    after_star: u64 = 0
    retry: u64 = 0
    while True:
        if at < pattern_size and pattern[at] == ord("*"):
            at += 1
            if at == pattern_size:
                return True
            after_star, retry = at, done
        elif done == size:
            return at == pattern_size
        else:
            step = _match_one(pattern + at, pattern_size - at, text[done])
            if step:
                at += step
                done += 1
            elif after_star:
                retry += 1
                at, done = after_star, retry
            else:
                return False


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _edge_hash(parent: Index, letter: u8) -> u32:
    """For one parent, no two letters have the same hash."""
    return parent * SPREAD + letter


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _edge(trie: PatternSet, parent: Index, letter: u8) -> SlotRef:
    edges, nodes = cython.address(trie.edges), trie.nodes.data
    slot = first_slot(edges, _edge_hash(parent, letter))
    while slot.value and nodes[slot.value].parent != parent:
        slot = next_slot(edges, slot)
    return slot


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _match_one(pattern: Bytes, size: u64, letter: u8) -> u64:
    """Return the length of the pattern's first element if it matches the letter, or else 0."""
    if not size:
        return 0
    if pattern[0] == ord("\\") and size > 1:
        return 2 if pattern[1] == letter else 0
    if pattern[0] == ord("[") and size > 2:
        negated: cython.bint = pattern[1] in b"!^"
        first: u64 = 1 + negated
        found: cython.bint = False
        at = first
        while at < size:
            if pattern[at] == ord("]") and at > first:
                return at + 1 if found != negated else 0
            at = last = _unescaped(pattern, size, at)
            if at + 2 < size and pattern[at + 1] == ord("-") and pattern[at + 2] != ord("]"):
                last = _unescaped(pattern, size, at + 2)
            found = found or pattern[at] <= letter <= pattern[last]
            at = last + 1
    return 1 if pattern[0] == letter or pattern[0] == ord("?") else 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _unescaped(pattern: Bytes, size: u64, at: u64) -> u64:
    """The position of the letter that an element of a class stands for."""
    return at + 1 if pattern[at] == ord("\\") and at + 1 < size else at
