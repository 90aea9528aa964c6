"""The requests about power, against the real agent and the agent in memory."""

import socket
import threading

import pytest

from sparkctl.node import files
from sparkctl.wire import power
from sparkctl.wire import requests as asks
from tests.contract.test_agents import OURS, THEIRS, order, refusal
from tests.support.waiting import wait_until

ORDERS = power.WitnessOrders("spark-z", power.Whereabouts(), power.Rules(after=1))


def test_a_nodes_condition_names_its_boot_and_an_upgrade(node):
    well = node.ask(power.ReadCondition())
    assert (well.boot_id, well.updating) == (node.ask(asks.WatchNode()).boot_id, None)
    assert not any("/" in address for address in (*well.fabric, *well.others))
    node.upgrade()
    assert node.ask(power.ReadCondition()).updating == "an upgrade waits for a reboot"


def test_a_node_shuts_down_only_when_told_to_and_only_with_root(node):
    boot = node.ask(asks.WatchNode()).boot_id
    assert node.ask(power.MayShutDown()) and not node.ask(power.PrepareForCut(shut_down=False))
    node.lose_root()
    assert not node.ask(power.MayShutDown()) and not node.ask(power.PrepareForCut(shut_down=True))
    assert node.ask(asks.WatchNode()).boot_id == boot


def test_a_peer_that_no_rail_leads_to_is_not_called_silent(node):
    assert node.ask(power.LookAtPeer(power.Whereabouts(), 1)) is power.Sight.NO_LINK


@pytest.mark.parametrize(("speaks", "sight"), [(True, power.Sight.ANSWERS), (False, power.Sight.NO_LINK)])
def test_off_the_fabric_a_banner_is_life_and_silence_proves_nothing(real, speaks, sight):
    with socket.create_server((real.address, 0)) as sshd:

        def greet():
            with sshd.accept()[0] as connection:
                connection.sendall(b"SSH-2.0-OpenSSH_9.6p1\r\n")

        if speaks:
            threading.Thread(target=greet, daemon=True).start()
        peer = power.Whereabouts(others=(real.address,), ssh_port=sshd.getsockname()[1])
        assert real.ask(power.LookAtPeer(peer, 30 if speaks else 0.2)) is sight


def test_a_witness_reports_the_time_and_no_deeds_until_it_is_dismissed(node):
    report = node.ask(power.InstructWitness(ORDERS))
    assert node.ask(power.InstructWitness(None)) == power.WitnessReport()
    assert report.now > 0 and (report.deeds, report.plug_error) == ((), None)


def test_the_witnesss_orders_are_private_and_go_with_its_process(real):
    folder = real.agent.state / "witness"
    real.ask(power.InstructWitness(ORDERS))
    try:
        assert files.is_locked(folder / "lock") and not folder.stat().st_mode & 0o077
    finally:
        real.ask(power.InstructWitness(None))
    assert not (folder / "contact.json").exists()
    wait_until(lambda: not files.is_locked(folder / "lock"), "the witness to end")


def test_another_daemon_may_look_and_may_neither_shut_down_nor_post_a_witness(node):
    node.ask(order(node, cluster=OURS))
    node.ask(asks.Hello(THEIRS))
    for request in (power.PrepareForCut(shut_down=False), power.InstructWitness(None)):
        assert "another sparkctl" in refusal(node, request)
    assert node.ask(power.ReadCondition()).boot_id and node.ask(power.MayShutDown())
    assert node.ask(power.LookAtPeer(power.Whereabouts(), 1)) is power.Sight.NO_LINK
