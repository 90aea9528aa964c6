"""What the daemon can be asked, a file for each subject."""

from sparkctl.daemon.http import handshake, hosts, measurements, operations, releases, status

ROUTES = {
    name: route
    for tested in (operations, status, releases, hosts, measurements, handshake)
    for name, route in tested.ROUTES.items()
}
