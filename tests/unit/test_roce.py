import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.config.cluster import Node
from sparkctl.roce.choices import contradiction, flare_choice, named_by_nccl
from sparkctl.roce.fabric import cable_order, plan_fabric
from sparkctl.roce.rails import management
from sparkctl.wire.facts import Interface
from tests.support.facts import A0, A1, B0, B1, facts, named

INDEXES = st.integers(3, 254)


def ring(count):
    """Port 0 of each node goes to port 1 of the next, with a subnet for each cable and rail."""
    return [
        facts(
            node + 1,
            {
                A0: {3: f"10.{node}.0.1/24"},
                B0: {3: f"10.{node}.1.1/24"},
                A1: {3: f"10.{(node - 1) % count}.0.2/24"},
                B1: {3: f"10.{(node - 1) % count}.1.2/24"},
            },
        )
        for node in range(count)
    ]


@given(st.lists(st.tuples(INDEXES, INDEXES), min_size=2, max_size=16))
def test_a_rank_is_pinned_exactly_when_its_rails_agree(indexes):
    nodes = [
        facts(number, {A0: {first: f"10.0.0.{number}/24"}, B0: {second: f"10.0.1.{number}/24"}})
        for number, (first, second) in enumerate(indexes, 1)
    ]
    fabric = plan_fabric(named(*nodes))
    assert fabric.topology == ("pair" if len(nodes) == 2 else "switch")
    assert [link.gid_index for link in fabric.links] == [a if a == b else -1 for a, b in indexes]
    assert [link.address for link in fabric.links] == [f"10.0.0.{number + 1}" for number in range(len(nodes))]


@pytest.mark.parametrize(
    ("first", "second", "hcas"),
    [
        pytest.param(
            {A0: {3: "169.254.7.1/16"}}, {A0: {5: "169.254.99.2/16"}}, [(A0,), (A0,)], id="link-local"
        ),
        pytest.param(
            {A0: {3: "10.0.0.1/24"}}, {A1: {3: "10.0.0.2/24"}}, [(A0,), (A1,)], id="different ports"
        ),
        pytest.param(None, {A0: {3: "10.0.0.2/24"}, B0: {}}, [(A0,), (A0,)], id="a twin without an address"),
        pytest.param(
            {A0: {3: "10.0.0.1/24"}, A1: {3: "10.9.0.1/24"}},
            None,
            [(A0,), (A0,)],
            id="a cable to someone else",
        ),
    ],
)
def test_rails_are_chosen_by_the_peers_that_they_reach(first, second, hcas):
    assert [link.hcas for link in plan_fabric(named(facts(1, first), facts(2, second))).links] == hcas


def test_of_two_addresses_the_one_that_the_peer_shares_is_taken():
    link = plan_fabric(named(facts(1, {A0: {3: "172.16.0.1/24", 7: "10.0.0.1/24"}}), facts(2))).links[0]
    assert (link.gid_index, link.decoys) == (7, ("172.16.0.1",))


def test_a_gid_whose_port_is_down_or_whose_address_is_gone_is_no_rail():
    down = dataclasses.replace(
        facts(2), hcas=tuple(dataclasses.replace(h, active=False) for h in facts(2).hcas)
    )
    stale = dataclasses.replace(facts(2), interfaces=facts(3).interfaces)
    assert [plan_fabric(named(facts(1), peer)).topology for peer in (down, stale)] == ["none", "none"]


def test_hcas_limits_the_rails():
    fabric = plan_fabric([(Node(name="a", hcas=(B0,)), facts(1)), (Node(name="b"), facts(2))])
    assert [(link.hcas, link.address) for link in fabric.links] == [((B0,), "10.0.1.1"), ((B0,), "10.0.1.2")]


def test_a_mesh_and_a_ring_use_every_rail_and_meet_on_the_management_network():
    for count, topology in ((3, "mesh"), (4, "ring")):
        fabric = plan_fabric(named(*ring(count)))
        assert (fabric.topology, fabric.rails_per_peer) == (topology, 2)
        assert {(len(link.hcas), link.interface) for link in fabric.links} == {(4, "enP7s7")}


def test_two_nodes_of_a_ring_are_a_pair_on_their_own_cable():
    fabric = plan_fabric(named(*ring(4)[:2]))
    assert (fabric.topology, [link.hcas for link in fabric.links]) == ("pair", [(A0, B0), (A1, B1)])


def test_a_ring_out_of_order_is_told_its_order():
    a, b, c, d = ring(4)
    fabric = plan_fabric(named(a, c, b, d))
    assert fabric.topology == "none"
    assert cable_order(fabric.links) == ["spark-a", "spark-c", "spark-b", "spark-d"]
    assert cable_order(plan_fabric(named(a, b, c)).links) is None


@pytest.mark.parametrize(
    ("indexes", "choice"),
    [
        ((3, 3), (3, {A0, B0})),
        ((5, 5), (5, {A0, B0})),
        ((5, 6), (5, {A0})),
        ((4, 3), (3, {B0})),
        ((16, 17), (None, set())),
    ],
)
def test_flares_choice(indexes, choice):
    assert (
        flare_choice(facts(1, {A0: {indexes[0]: "10.0.0.1/24"}, B0: {indexes[1]: "10.0.1.1/24"}})) == choice
    )


@pytest.mark.parametrize(
    ("index", "setting", "expected"),
    [
        (3, f"={A0}", None),
        (3, "rocep1", None),
        (3, f"^{B0}", None),
        (3, f"{A0}:1,{B0}:1", f"slot 3 of {B0} is empty, and its address is at 6"),
        (
            1,
            A0,
            f"slot 1 of {A0} holds fe80:0000:0000:0000:0200:00ff:fe00:0001 (RoCE v2), and its address is at 3",
        ),
    ],
)
def test_a_pinned_index_is_held_against_the_table(index, setting, expected):
    own = facts(1, {A0: {3: "10.0.0.1/24"}, B0: {6: "10.0.1.1/24"}})
    link = plan_fabric(named(own, facts(2))).links[0]
    assert contradiction(index, named_by_nccl(setting, own), link) == expected


@pytest.mark.parametrize(
    ("reached_at", "expected"),
    [
        ("100.64.0.1", "100.64.0.1"),
        ("10.0.0.1", "192.0.2.1"),
        ("127.0.0.1", "192.0.2.1"),
        (None, "192.0.2.1"),
    ],
)
def test_the_management_address_is_the_one_that_ssh_came_to_unless_that_is_the_fabric(reached_at, expected):
    others = {
        "lo": "127.0.0.1/8",
        "docker0": "172.17.0.1/16",
        "wlP9s9": "198.51.100.1/24",
        "tailscale0": "100.64.0.1/32",
    }
    own = facts(1)
    interfaces = (
        *(Interface(name, True, 1500, (address,)) for name, address in others.items()),
        *own.interfaces,
    )
    own = dataclasses.replace(
        own, interfaces=interfaces, login=dataclasses.replace(own.login, ssh_address=reached_at)
    )
    assert management(own)[1] == expected
