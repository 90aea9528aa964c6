"""What the daemon can be asked, a file for each subject."""

from sparkctl.daemon.routes import hosts, itself, model, operations, releases, watching

ROUTES = {
    name: route
    for subject in (operations, watching, releases, hosts, model, itself)
    for name, route in subject.ROUTES.items()
}
