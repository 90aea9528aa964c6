"""Tells systemd that the daemon is ready, and that it is still alive."""

import contextlib
import os
import socket


class Systemd:
    def __init__(self) -> None:
        # Taken out of the environment, since only the daemon itself may speak for the unit.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address

    def tell(self, state: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)
