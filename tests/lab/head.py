"""sparkctl installed on a node, and used from there."""

import json


class Head:
    """An owner who works on spark-b, whose key opens spark-a and not spark-b itself."""

    def __init__(self, lab, *options):
        self.lab, self.node, self.options = lab, lab["spark-b"], options
        self.program = self.node.install_sparkctl()
        self.node.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", ".ssh/id_ed25519"])
        with lab["spark-a"].path("~/.ssh/authorized_keys").open("a") as authorized:
            authorized.write(self.node.path("~/.ssh/id_ed25519.pub").read_text())
        self.node.run(["tee", ".ssh/known_hosts"], f"spark-a {lab['spark-a'].host_key}\n")

    def run(self, *words, input=None, exit=0):
        done = self.node.run([self.program, *self.options, *words], input, check=False)
        assert done.returncode == exit and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def state(self):
        return json.loads(self.run("status", "--json").stdout)["state"]

    def ranks(self):
        return [[engine["pid"] for engine in node.running()] for node in self.lab.sparks]

    def upgrade(self):
        [file] = self.node.path(".venvs/sparkctl").glob("lib/*/site-packages/sparkctl/__init__.py")
        file.write_text(file.read_text() + '__version__ = "99.0"\n')
