"""Real Ray clusters on this machine, in network namespaces with no route out.

Each node has its own address, processes and, but for the head, disk. Ray's token is required.
"""

import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.commands import wait_for

HEAD = "10.231.0.1"
ADDRESS, CLIENT_ADDRESS = f"{HEAD}:6379", f"ray://{HEAD}:10001"
_RAY = [sys.executable, "-m", "ray.scripts.scripts"]
_NETWORK = f"""
    ip link set lo up
    ip link add hub type bridge
    ip address add {HEAD}/24 dev hub
    ip link set hub up
"""


@contextmanager
def namespaces(kinds, setup):
    """A command prefix that runs programs in new namespaces, and the id of their holder."""
    script = f"{setup}\necho ready; exec cat"
    command = ["unshare", "--map-root-user", *kinds, "bash", "-ec", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials"]
        yield [*enter, *kinds, f"--wd={Path.cwd()}"], holder.pid


@contextmanager
def closed_network():
    with namespaces(["--net"], _NETWORK) as (within, _):
        yield within


class Node:
    """Its `process` is the parent of its first, and takes all the others with it."""

    def __init__(self, process, folder):
        self.process, self.disk = process, Path(f"/proc/{process.pid}/root{folder}")

    def processes(self, word):
        own = Path(f"/proc/{self.process.pid}/ns/pid_for_children").readlink()
        listed = subprocess.run(["pgrep", "-f", word], capture_output=True).stdout.split()
        return [
            int(pid)
            for pid in listed
            if os.path.realpath(f"/proc/{int(pid)}/ns/pid").endswith(str(own))
        ]

    def lose(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    """The head runs no worker. Drivers run `within` its network, and `folder` is its disk."""

    def __enter__(self):
        self._stack, self._count = ExitStack(), 1
        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        self._stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.token = secrets.token_hex(16)
        variables = {"HOME": self.folder, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token}
        variables |= {"RAY_USAGE_STATS_ENABLED": 0, "RAY_health_check_initial_delay_ms": 0}
        variables |= {"RAY_health_check_period_ms": 500, "RAY_health_check_timeout_ms": 1500}
        self.within = [*self._stack.enter_context(closed_network()), "env"]
        self.within += [f"{name}={value}" for name, value in variables.items()]
        try:
            head = ["--head", "--num-cpus=0", "--num-gpus=0", "--include-dashboard=false"]
            head += [f"--temp-dir={self.folder}/ray", "--ray-client-server-port=10001"]
            self.head = self._start([], "", [*head, f"--node-ip-address={HEAD}"])
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_node(self, cpus=1, gpus=0, model=None, **environment):
        """With a `model`, its processor says that it is that one."""
        self._count += 1
        number, folder = self._count, self.folder
        address = f"{HEAD[:-1]}{number}"
        setup = f"""
            mount -t tmpfs disk {folder}
            until ip link set cable{number} up 2>/dev/null; do sleep 0.02; done
            ip link set lo up
            ip address add {address}/24 dev cable{number}
            ip route add default via {HEAD}
            export TMPDIR={folder} TUNER_CACHE={folder}/cache
        """
        if model:
            info = re.sub(
                r"(?m)^(model|CPU part)\s*:.*", rf"\1: {model}", Path("/proc/cpuinfo").read_text()
            )
            setup += f"echo {shlex.quote(info)} > {folder}/cpuinfo\n"
            setup += f"mount --bind {folder}/cpuinfo /proc/cpuinfo\n"
        setup += "".join(f"export {name}={value}\n" for name, value in environment.items())

        def plug_in(pid):
            wait_for(lambda: Path(f"/proc/{pid}/task/{pid}/children").read_text())
            cable = f"ip link add port{number} type veth peer name cable{number} netns {pid}"
            script = f"{cable}; ip link set port{number} master hub up"
            subprocess.run([*self.within, "bash", "-ec", script], check=True)

        options = [f"--address={ADDRESS}", f"--node-ip-address={address}", f"--num-cpus={cpus}"]
        options.append(f"--num-gpus={gpus}")
        return self._start(["--net"], setup, options, plug_in)

    def _start(self, kinds, setup, options, plug_in=lambda pid: None):
        start = shlex.join([*_RAY, "start", *options, "--object-store-memory=90000000"])
        script = f"""{setup}
            echo '{{}}' > ~/ray_bootstrap_config.yaml
            cd; {start} > ~/started 2>&1 || {{ cat ~/started; exit; }}
            echo ready; while :; do sleep 1; done
        """
        own = ["unshare", *kinds, "--mount-proc", "--pid", "--fork", "--kill-child"]
        process = subprocess.Popen(
            [*self.within, *own, "bash", "-ec", script], stdout=subprocess.PIPE, text=True
        )
        node = Node(self._stack.enter_context(process), self.folder)
        self._stack.callback(node.lose)
        plug_in(process.pid)
        said = process.stdout.readline()
        assert said == "ready\n", said + process.stdout.read()
        return node
