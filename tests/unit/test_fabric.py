"""From who hears whom to a layout, from a layout to addresses, and from addresses to files."""

import itertools
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.cli.output.fabric import drawing
from sparkctl.errors import Refused
from sparkctl.fabric import change, netplan
from sparkctl.fabric.addressing import Wishes, parse_pool, plan_addresses
from sparkctl.fabric.cabling import End, cabling_of, wires_of
from sparkctl.fabric.probe import Network, Port, Route
from sparkctl.fabric.survey import Survey, paths_within_subnets

PAIR, SWITCH, MESH, RING = "a0-b0", "a0-b0-c0-d0", "a0-b1 b0-c1 c0-a1", "a0-b1 b0-c1 c0-d1 d0-a1"
A, B = "enp1s0f0np0", "enP2p1s0f0np0"


def wires(text):
    """`a0-b1 b0-c1` is two cables, and `a0-b0-c0` a switch."""
    ends = [[End(end[0], int(end[1])) for end in wire.split("-")] for wire in text.split()]
    return wires_of("abcde", [pair for wire in ends for pair in itertools.pairwise(wire)])


def survey_of(text, has=(), answer="whole", **network):
    """`has` gives some rails an address and an MTU, as in `{"a0A": "10.0.0.1/24 9000"}`."""
    ports = {}
    for node, socket in sorted(end for wire in wires(text) for end in wire):
        for twin, domain in (("A", ""), ("B", "P2")):
            *addresses, mtu = dict(has).get(f"{node}{socket}{twin}", "1500").split()
            names = f"roce{domain}p1s0f{socket}", f"en{domain}p1s0f{socket}np{socket}"
            ports.setdefault(node, []).append(Port(*names, socket, mtu=int(mtu), addresses=tuple(addresses)))
    routes = tuple(Route(one, "enP7s7") for one in network.pop("routes", ()))
    networks = {
        node: Network(
            tuple(own),
            routes=routes + tuple(Route(a, p.interface) for p in own for a in p.addresses),
            **network,
        )
        for node, own in ports.items()
    }
    survey = Survey(networks, wires(text))
    return replace(survey, answers=dict.fromkeys(dict(paths_within_subnets(survey.live())), answer))


def planned(survey, **wishes):
    return plan_addresses(survey, survey.cabling(list(survey.networks)), Wishes(**wishes))


def changes(addressing):
    return {
        f"{one.node}{one.port.socket}{'B' if 'P2' in one.port.hca else 'A'}": f"{one.address} {one.mtu}"
        for one in addressing.changes()
    }


@pytest.mark.parametrize(
    ("names", "text", "topology", "note"),
    [
        ("a", "", "single", None),
        ("ab", "a1-b0", "pair", None),
        ("ab", "a0-b0 a1-b1", "pair", "The cable between port 1 of a and port 1 of b adds nothing"),
        ("ab", "a0-a1-b0", "pair", "The cable in port 1 of a adds nothing"),
        ("ab", RING, "pair", None),
        ("abcd", SWITCH, "switch", None),
        ("abcd", f"{SWITCH} a1-b1", "switch", "port 1 of a and port 1 of b adds nothing"),
        ("abc", MESH, "mesh", None),
        ("abc", "a1-b0 b1-c0 c1-a0", "mesh", None),
        ("abc", "a0-b0 b1-c1 c0-a1", "mesh", "swap the two cables at b."),
        ("abcd", RING, "ring", None),
        ("abcd", "a0-c1 c0-b1 b0-d1 d0-a1", "ring", "in this order: a, c, b, d."),
    ],
)
def test_a_layout_is_named(names, text, topology, note):
    cabling = cabling_of(list(names), wires(text))

    assert (cabling.topology, cabling.problems) == (topology, ())
    assert [note in one for one in cabling.notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("names", "text", "advice"),
    [
        ("ab", "", ["Plug a cable into port 0 of a and port 0 of b."]),
        ("ab", "a0-a1", ["The cable in port 0 of a leads to port 1 of a: move that end to port 0 of b."]),
        ("abc", "a0-b1 b0-c1", ["c is not cabled to a. Plug a cable into port 0 of c and port 1 of a."]),
        (
            "abc",
            "a0-b0 a1-b1",
            ["leads to port 1 of a: move that end to port 0 of c.", "port 1 of c and port 1 of a."],
        ),
        (
            "abcd",
            "a0-b1 b0-c1 c0-a1",
            ["port 0 of c leads to port 1 of a: move that end to port 0 of d", "d is not"],
        ),
        (
            "abcd",
            "a0-b0-c0 c1-d0",
            ["port 0 of d leads to port 1 of c. Cable that port to the switch that a, b, c"],
        ),
        ("abcde", "a0-b0-c0-d0", ["e is cabled to no other node."]),
    ],
)
def test_a_wrong_cabling_names_the_cable_to_move(names, text, advice):
    cabling = cabling_of(list(names), wires(text))

    assert cabling.topology == "none"
    assert all(words in problem for words, problem in zip(advice, cabling.problems, strict=True))


@given(st.sampled_from(["ab", "abc", "abcd"]), st.data())
def test_any_cables_become_a_layout_when_the_advice_is_followed(names, data):
    sockets = data.draw(st.permutations([End(name, socket) for name in names for socket in (0, 1)]))
    cables = list(zip(sockets[::2], sockets[1::2], strict=True))[: data.draw(st.integers(0, len(names)))]

    for problem in cabling_of(list(names), wires_of(names, cables)).problems:
        words = problem.replace(":", "").replace(",", "").replace(".", "").split()
        named = [End(words[at + 3], int(words[at + 1])) for at, word in enumerate(words) if word == "port"]
        new = (named[0], named[-1]) if "move that end" in problem else tuple(named[-2:])
        cables = [cable for cable in cables if not set(cable) & set(new)] + [new]

    assert cabling_of(list(names), wires_of(names, cables)).topology != "none"


def test_the_drawings():
    def drawn(names, text):
        cabling = cabling_of(list(names), wires(text))
        return drawing(
            cabling.topology, [[{"node": n, "port": p} for n, p in wire] for wire in cabling.wires]
        )

    assert drawn("abc", "a0-b0-c1") == ["a [0]───┬── switch", "b [0]───┤", "c [1]───┘"]
    assert drawn("abc", MESH) == [
        "┌─[1] a [0]───[1] b [0]───[1] c [0]─┐",
        "└───────────────────────────────────┘",
    ]


WORKS = {
    "a0A": "10.1.0.1/24 9000",
    "b0A": "10.1.0.2/24 9000",
    "a0B": "10.2.0.1/24 9000",
    "b0B": "10.2.0.2/24 9000",
}
SECOND_RAIL = {"a0B": "10.20.0.1/24 9000", "b0B": "10.20.0.2/24 9000"}
FIRST_RAIL = {"a0A": "10.20.0.1/24 9000", "b0A": "10.20.0.2/24 9000"}


@pytest.mark.parametrize(
    ("has", "expected"),
    [
        (WORKS, {}),
        ({rail: text.replace("9000", "1500") for rail, text in WORKS.items()}, {}),
        (WORKS | {"a0B": "10.1.0.3/24 9000", "b0B": "10.1.0.4/24 9000"}, {}),  # NVIDIA's script
        (WORKS | {"b0A": WORKS["b0B"], "b0B": WORKS["b0A"]}, {}),
        (WORKS | {"a0A": "169.254.3.1/16 1500", "b0A": "169.254.9.2/16 1500"}, {}),
        (WORKS | {"a0B": "1500", "b0B": "1500"}, SECOND_RAIL),
        (WORKS | {"a0B": "10.1.0.3/24 9000", "b0B": "1500"}, SECOND_RAIL),
        (WORKS | {"a0B": "169.254.3.1/16 1500", "b0B": "1500"}, SECOND_RAIL),
        (WORKS | {"b0A": "1500"}, {"b0A": "10.1.0.2/24 9000"}),
        (WORKS | {"b0A": "10.9.0.2/24 9000"}, {"b0A": "10.1.0.2/24 9000"}),
        (WORKS | {"b0A": "10.1.0.1/24 9000"}, {"b0A": "10.1.0.2/24 9000"}),
        (WORKS | {"b0A": "10.1.0.2/24 1500"}, {"b0A": "10.1.0.2/24 9000"}),
        (WORKS | {"a0A": "192.168.0.5/24 9000", "b0A": "1500"}, FIRST_RAIL),  # which is the LAN's subnet
    ],
)
def test_only_what_does_not_work_is_changed(has, expected):
    addressing = planned(survey_of(PAIR, has, routes=["192.168.0.0/24"]))

    assert (changes(addressing), addressing.problems) == (expected, ())


def test_link_local_addresses_do_not_do_for_a_mesh():
    rails = itertools.product("abc", "01", "AB")
    has = {"".join(rail): f"169.254.0.{number}/16 1500" for number, rail in enumerate(rails, 1)}
    assert len(planned(survey_of(MESH, has)).changes()) == 12


def test_a_new_node_joins_the_subnets_on_a_switch_beside_a_stranger():
    addressing = planned(survey_of("a0-b0-c0", WORKS), taken={IPv4Address("10.1.0.3")})
    assert changes(addressing) == {"c0A": "10.1.0.4/24 9000", "c0B": "10.2.0.3/24 9000"}


def test_the_owners_wishes_hold():
    assert changes(planned(survey_of(PAIR), hcas={"b": ["rocep1s0f0"]})) == FIRST_RAIL
    assert set(changes(planned(survey_of(PAIR, WORKS), mtu=1500)).values()) == {
        text.replace("9000", "1500") for text in WORKS.values()
    }
    with pytest.raises(Refused, match="--pool"):
        planned(survey_of(PAIR), pool=parse_pool("10.50.0.0/24"))


@pytest.mark.parametrize(
    "text", ["", "ten", "8.8.0.0/16", "0.0.0.0/0", "10.0.0.1", "169.254.0.0/16", "fd00::/8"]
)
def test_a_pool_is_a_private_range_with_room(text):
    with pytest.raises(ValueError, match=r"such as|/24"):
        parse_pool(text)


@pytest.mark.parametrize(
    ("survey", "words"),
    [
        (survey_of(PAIR, management=(A,)), "carries this SSH login or the default route"),
        (survey_of(PAIR, has_netplan=False), "apt install netplan.io"),
        (survey_of(PAIR, WORKS, "small"), "--mtu 1500"),
        (survey_of(PAIR, WORKS, "none"), f"ping -I {A} 10.1.0.2"),
    ],
)
def test_what_netplan_cannot_or_must_not_mend_is_a_problem(survey, words):
    assert words in planned(survey).problems[0]


ROUTES = [
    "10.0.0.0/8",
    "10.20.0.0/23",
    "10.20.3.7",
    "192.168.0.0/16",
    "172.16.0.0/12",
    "0.0.0.0/1",
    "128.0.0.0/1",
]


@given(st.sampled_from([PAIR, SWITCH, MESH, RING]), st.lists(st.sampled_from(ROUTES)), st.data())
def test_a_plan_gives_each_rail_its_own_free_subnet_and_then_has_nothing_left_to_do(text, routes, data):
    rails = [f"{end}{twin}" for end in text.replace("-", " ").split() for twin in "AB"]
    leftovers = st.builds(
        "10.20.{}.{}/24 {}".format, st.integers(0, 3), st.integers(1, 4), st.sampled_from([1500, 9000])
    )
    has = data.draw(st.dictionaries(st.sampled_from(rails), leftovers))

    addressing = planned(survey_of(text, has, routes=routes))

    after = has | changes(addressing)
    assert len({after[rail].split()[0] for rail in rails}) == len(rails)
    for rail in addressing.rails:
        [(subnet, _)] = {(one.address.network, one.mtu) for one in rail}
        if not all(subnet in [IPv4Interface(a).network for a in one.port.addresses] for one in rail):
            assert not any(subnet.overlaps(IPv4Network(one)) for one in routes if not one.endswith("/1"))
    wires_by_subnet = {
        (rail[0].address.network, rail[0].node, rail[0].port.socket) for rail in addressing.rails
    }
    assert len(wires_by_subnet) == len({subnet for subnet, *_ in wires_by_subnet})
    assert planned(survey_of(text, after, routes=routes)).changes() == []


NODE = Network(
    (Port("rocep1s0f0", A, 0, "02:00:00:00:00:aa"), Port("roceP2p1s0f0", B, 0)), {"enP7s7": "02:01"}
)
ENTRIES = {A: {"address": "10.20.0.1/24", "mtu": 9000, "renderer": "networkd"}}
OTHER = "/etc/netplan/40-cx7.yaml"


def file_with(*definitions, top=""):
    return f"network:\n{top}  ethernets:\n" + "".join(f"    {one}\n" for one in definitions)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (file_with(f"{A}: {{mtu: 9000}}", top="  version: 2\n"), None),
        (file_with(f"NM-1: {{renderer: NetworkManager, match: {{name: {A}}}}}"), None),
        (file_with('x: {match: {macaddress: "02:00:00:00:00:AA"}}'), None),
        (
            file_with(f"{A}: {{}}", top="  renderer: NetworkManager\n"),
            "network:\n  renderer: NetworkManager\n",
        ),
        (
            file_with(f"{A}:  # fast", "  addresses:", "    - 10.0.0.1/24", "# slow", "enP7s7: {dhcp4: yes}"),
            file_with("# slow", "enP7s7: {dhcp4: yes}"),
        ),
        (
            "\ufeff# é\r\n" + file_with(f"{B}: {{}}", f"{A}:", "  mtu: 9000").replace("\n", "\r\n").rstrip(),
            "\ufeff# é\r\n" + file_with(f"{B}: {{}}").replace("\n", "\r\n"),
        ),
        (
            f'{{"network": {{"ethernets": {{"{A}": {{}}, "enP7s7": {{}}}}}}}}',
            '{"network": {"ethernets": {"enP7s7": {}}}}',
        ),
    ],
)
def test_an_older_definition_is_cut_out_and_the_rest_stays_as_it_was_typed(before, after):
    edits = netplan.make_room({OTHER: before}, ENTRIES, NODE)
    assert (edits.texts, edits.moved, edits.problems) == ({OTHER: after}, {OTHER: [A]}, [])


@pytest.mark.parametrize(
    "text", ["", "network: {version: 2}", file_with(f"{B}: {{}}", "zz: {match: {name: en*}}")]
)
def test_a_file_that_is_not_in_the_way_is_left_alone(text):
    edits = netplan.make_room({OTHER: text, "/etc/netplan/50-root.yaml": None}, ENTRIES, NODE)
    assert edits == netplan.Edits(unread=["/etc/netplan/50-root.yaml"])


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        (OTHER, file_with("all: {match: {name: en*}}"), "and also enP2p1s0f0np0, enP7s7"),
        (OTHER, file_with(f"{A}: &same {{mtu: 9000}}", "enP7s7: *same"), "cannot safely edit"),
        (OTHER, file_with(f"{A}: {{match: {{name: enP7s7}}}}"), "stands for enP7s7"),
        (OTHER, file_with(f"{A}: {{}}", top=f"  bonds: {{bond0: {{interfaces: [{A}]}}}}\n"), "part of bond0"),
        (OTHER, "network: [", "not valid YAML"),
        ("/run/netplan/x.yaml", file_with(f"{A}: {{}}"), "edits only /etc/netplan"),
    ],
)
def test_a_file_that_cannot_be_edited_safely_is_named(path, text, words):
    [problem] = netplan.make_room({path: text}, ENTRIES, NODE).problems
    assert path in problem and words in problem


def test_a_second_change_keeps_the_rails_of_the_first_in_the_file():
    survey = survey_of(PAIR, FIRST_RAIL, status={"kept": [{"entries": ENTRIES}]})

    entries = netplan.entries_for(survey.networks["a"], planned(survey).changes("a"), [netplan.FILE])

    written = yaml.safe_load(netplan.text_of(entries))["network"]
    assert {name: one["addresses"] for name, one in written["ethernets"].items()} == {
        A: ["10.20.0.1/24"],
        B: ["10.20.1.1/24"],
    }
    assert "renderer" not in written


def test_undo_does_not_take_away_the_address_that_the_node_is_reached_by():
    status = {"pending": None, "kept": [{"entries": ENTRIES}]}
    change.refuse_to_cut_the_way_in({"a": Network(management=("enP7s7",), status=status)}, "a")
    with pytest.raises(Refused, match=A):
        change.refuse_to_cut_the_way_in({"a": Network(management=(A,), status=status)}, "a")


def test_undo_does_not_take_away_the_rail_that_an_unchanged_node_is_reached_over():
    changed = Network(status={"pending": None, "kept": [{"entries": ENTRIES}]})
    behind = Network((Port("rocep1s0f0", A, 0, addresses=("10.20.0.2/24",)),), management=(A,))
    with pytest.raises(Refused, match="give b the address of its RJ-45 port"):
        change.refuse_to_cut_the_way_in({"a": changed, "b": behind}, "a")


def test_our_own_file_is_not_written_over_an_edit_and_is_the_owners_once_renamed():
    survey = survey_of(PAIR, FIRST_RAIL, status={"kept": [{"entries": ENTRIES}]})
    node, written = survey.networks["a"], netplan.text_of(ENTRIES)
    edited = written.replace("9000", "4200")
    assert netplan.make_room({netplan.FILE: written}, ENTRIES, node) == netplan.Edits()

    [problem] = netplan.make_room({netplan.FILE: edited}, ENTRIES, node).problems

    assert "sudo mv" in problem
    entries = netplan.entries_for(node, planned(survey).changes("a"), [OTHER])
    assert list(entries) == [B] and netplan.make_room({OTHER: edited}, entries, node) == netplan.Edits()


def test_a_cable_whose_devices_are_all_ruled_out_does_not_pass_for_working():
    [problem] = planned(survey_of(PAIR), hcas={"b": ["rocep1s0f1"]}).problems
    assert "No rail joins port 0 of a and port 0 of b" in problem


def test_two_changes_planned_from_one_survey_get_different_numbers(monkeypatch):
    networks = {"a": Network(status={"kept": [{"number": 5000}]})}
    numbers = []
    for seconds in (1, 6, 7):  # the first clock is behind that of the last change
        monkeypatch.setattr("time.time_ns", lambda seconds=seconds: seconds * 10**9)
        numbers.append(change.next_number(networks))
    assert numbers == [5001, 6000, 7000]
