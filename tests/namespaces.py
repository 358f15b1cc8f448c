"""Hosts of a test's own: each a network namespace, from which no other host's folder can be seen."""

import secrets
import signal
import subprocess

import pytest

HIDE_THE_OTHERS = 'mount --bind "$1" "$2" && cd "$2" && shift 2 && exec "$@"'


def addresses_of(*names):
    return {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Network:
    """The namespaces have a route to each other, and to nothing else."""

    def __init__(self, hosts, stack, addresses):
        self._hosts, self._stack, self._prefix = hosts, stack, f"expunge-{secrets.token_hex(3)}-"
        self._switch = self._add("switch")
        ip("-n", self._switch, "link", "add", "hub", "up", "type", "bridge")
        for name, address in addresses.items():
            host = self._add(name)
            ip("-n", self._switch, "link", "add", name, "up", "type", "veth", "peer", "eth0", "netns", host)
            ip("-n", host, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", host, "link", "set", device, "up")
            self.plug(name)

    def _add(self, name):
        ip("netns", "add", self._prefix + name)
        self._stack.callback(ip, "netns", "delete", self._prefix + name)
        return self._prefix + name

    def plug(self, name):
        ip("-n", self._switch, "link", "set", name, "master", "hub")

    def unplug(self, name):
        """Packets vanish in both directions, and neither end is told."""
        ip("-n", self._switch, "link", "set", name, "nomaster")

    def on(self, name, *command):
        """The host's own folder is mounted over the one that holds every host's, and the authority's."""
        (own := self._hosts.host(name)).mkdir(exist_ok=True)
        inside = ["sh", "-c", HIDE_THE_OTHERS, "sh", own, self._hosts.root, *command]
        return ["ip", "netns", "exec", self._prefix + name, *map(str, inside)]

    def start(self, name, *command, stop=signal.SIGKILL):
        tied = ["setpriv", "--pdeathsig", "KILL", *command] if name != "database" else command
        process = self._stack.enter_context(
            subprocess.Popen(
                self.on(name, *tied), stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )
        )
        self._stack.callback(process.send_signal, stop)
        return process

    def run(self, name, *command, code=0):
        done = subprocess.run(self.on(name, *command), capture_output=True, text=True, timeout=300)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout


def wait_for_line(process, words):
    said = []
    for line in process.stderr:
        said.append(line)
        if words in line:
            return
    pytest.fail("".join(said))
