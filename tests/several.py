"""Real etcd members on loopback, and servers that share them."""

import contextlib
import json
import shutil
import signal
import subprocess

from harness import Agent, free_ports
from multi import until

NO_ETCD = None if shutil.which("etcd") else "needs the etcd binary, which Debian's etcd-server has"

_CLIENT = """
client {{
  enabled                  = true
  servers                  = {servers}
  network_interface        = "lo"
  cpu_total_compute        = 100000
  memory_total_mb          = 100000
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
}}
plugin "raw_exec" {{
  config {{ enabled = true }}
}}
"""


class EtcdMember:
    def __init__(self, folder, url, flags):
        self.url, self._folder, self._flags = url, folder, flags
        self.process = None

    def start(self):
        command = ["etcd", f"--data-dir={self._folder}", f"--listen-client-urls={self.url}", *self._flags]
        with self._folder.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen([*command, f"--advertise-client-urls={self.url}"], stdout=log, stderr=log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Etcd:
    """A cluster of etcd. Entering it starts nothing, and leaving it ends every member."""

    def __init__(self, folder, size=3, *flags, scheme="http"):
        ports = free_ports(2 * size)
        peers = {f"etcd-{number}": f"http://127.0.0.1:{ports.pop()}" for number in range(size)}
        common = [*flags, "--initial-cluster=" + ",".join(map("=".join, peers.items()))]
        self.members = [
            EtcdMember(
                folder / name,
                f"{scheme}://127.0.0.1:{ports.pop()}",
                [*common, f"--name={name}", f"--listen-peer-urls={url}", f"--initial-advertise-peer-urls={url}"],
            )
            for name, url in peers.items()
        ]
        self.endpoints = [member.url for member in self.members]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        for member in self.members:
            member.start()
        return self

    def kill(self):
        for member in self.members:
            member.kill()

    def ctl(self, *arguments):
        """What `etcdctl` prints, or None if it fails."""
        command = [shutil.which("etcdctl"), f"--endpoints={','.join(self.endpoints)}", *map(str, arguments)]
        done = subprocess.run(command, env={"ETCDCTL_API": "3"}, capture_output=True, check=False)
        return None if done.returncode else done.stdout

    def statuses(self):
        return json.loads(until(lambda: self.ctl("endpoint", "status", "--write-out=json"), "etcd's status"))

    def leader(self):
        def leading():
            statuses = {each["Endpoint"]: each["Status"] for each in self.statuses()}
            return [
                each for each in self.members if (own := statuses[each.url]).get("leader") == own["header"]["member_id"]
            ]

        return until(leading, "etcd to elect a leader")[0]


class Servers:
    """Servers on one etcd, and their clients, as processes of a conformance `Cluster`."""

    def __init__(self, cluster, etcd, prefix="/yurt"):
        self.cluster, self.all = cluster, []
        self._block = f'etcd {{\nendpoints = {json.dumps(etcd.endpoints)}\nprefix = "{prefix}"\n}}'

    def add(self, name, *, server="", extra="", key=None, is_client=False):
        config = f"server {{\nenabled = true\n{self._block}\n{server}\n}}\n{extra}"
        agent = self._agent(name, config + _CLIENT.format(servers=[]) * is_client)
        if key:
            (agent.folder / "data/server/keys").mkdir(parents=True)
            (agent.folder / "data/server/keys/variables.key").write_text(key)
        self.all.append(agent)
        return agent.start()

    def add_client(self, name):
        return self._agent(name, _CLIENT.format(servers=json.dumps(list(map(address, self.all))))).start()

    def leader(self, among=None):
        """Wait until these servers agree that one of them leads."""
        among = among or self.all

        def agreed():
            named = {answer(agent, "/v1/status/leader") for agent in among}
            return [agent for agent in among if named == {address(agent)}]

        return until(agreed, "the servers to agree on a leader")[0]

    def but(self, agent):
        return [each for each in self.all if each is not agent]

    def _agent(self, name, config):
        self.cluster.agents.append(Agent(self.cluster, name, "dc1", config, []))
        return self.cluster.agents[-1]


def address(agent):
    return f"127.0.0.1:{agent.rpc_port}"


def answer(agent, path, **query):
    """None unless the agent is up and says yes."""
    with contextlib.suppress(OSError):
        if (reply := agent.api.request("GET", path, **query)).status == 200:
            return reply.json()
    return None


@contextlib.contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
