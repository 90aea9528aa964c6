"""Which stored name each node of cluster.yaml has."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.config.cluster import Node
from sparkctl.policy.node_names import match, renames
from sparkctl.store.records import Machine

KNOWN = {"a": Machine("1", "A"), "b": Machine("2", "B")}


def renamed(known, file, seen):
    nodes = [Node(name=name, ssh=destination) for name, destination in file.items()]
    return {old: node.name for old, node in renames(known, nodes, match(known, nodes, seen)).items()}


@pytest.mark.parametrize(
    ("file", "seen", "expected"),
    [
        ({"b": "2", "a": "1"}, {}, {}),
        ({"a": "1"}, {}, {}),
        ({"a": "1", "c": "2"}, {}, {"b": "c"}),
        ({"a": "2", "b": "1"}, {}, {"a": "b", "b": "a"}),
        ({"a": "2", "b": "1"}, {"2": "A", "1": "B"}, {}),
        ({"a": "1", "b": "2"}, {"1": "B", "2": "A"}, {"a": "b", "b": "a"}),
        ({"a": "1", "b": "2"}, {"1": "B", "2": "B"}, {}),
        ({"a": "1", "c": "3"}, {}, {}),
        ({"a": "1", "c": "3"}, {"3": "B"}, {"b": "c"}),
        ({"a": "1", "b": "3"}, {}, {}),
        ({"a": "1", "b": "3"}, {"3": "C"}, {"b": "b-former"}),
        ({"a": "1", "b": "2"}, {"2": "C"}, {}),
        ({"a": "2"}, {}, {"b": "a", "a": "a-former"}),
        ({"b": "3", "b-former": "4"}, {"3": "C"}, {"b": "b-former-2"}),
    ],
)
def test_a_machine_is_found_by_its_id_then_its_destination_then_its_name(file, seen, expected):
    assert renamed(KNOWN, file, seen) == expected


NAMES, PLACES, IDS = map(st.sampled_from, (["a", "b", "c", "a-former"], "12345", "ABCDE"))


@given(
    st.lists(st.tuples(NAMES, PLACES, IDS), unique_by=(lambda one: one[0], lambda one: one[2])),
    st.lists(st.tuples(NAMES, PLACES), unique_by=(lambda one: one[0], lambda one: one[1])),
    st.dictionaries(PLACES, IDS),
)
def test_no_two_machines_get_one_name_and_one_renaming_is_enough(stored, file, seen):
    known = {name: Machine(*rest) for name, *rest in stored}
    names = renamed(known, dict(file), seen)
    after = {names.get(name, name): machine for name, machine in known.items()}
    assert len(after) == len(known)
    assert renamed(after, dict(file), seen) == {}
