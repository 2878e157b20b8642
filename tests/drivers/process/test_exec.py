"""The exec driver, through real agents."""

import os
import pwd
import shutil
import signal
from pathlib import Path

import psutil
import pytest

import yurt
from yurt.drivers.keeper import cgroups
from yurt.drivers.process.isolation import Limiter

from harness import SECOND, Cluster, shell_task, wait_for
from single import IDLE, Operator, assert_refused, batch, events, is_alive, restarts, service, template, web_server
from support import YURT

IS_ROOT = os.geteuid() == 0
TASK_USER = pwd.getpwnam("nobody") if IS_ROOT else pwd.getpwuid(os.geteuid())


def isolated(script, name="main", **fields):
    return shell_task(script, name, Driver="exec", **fields)


def mounting(script, source, *, volume_read_only=False, **mount):
    task = isolated(script, VolumeMounts=[{"Volume": "v", "Destination": "/srv/data"} | mount])
    return batch(task, group={"Volumes": {"v": {"Type": "host", "Source": source, "ReadOnly": volume_read_only}}})


def main_process(op, alloc):
    usage = op.api.get(f"/v1/client/allocation/{alloc['ID']}/stats")["Tasks"]["main"]
    assert usage["ResourceUsage"]["MemoryStats"]["RSS"] > 0
    return psutil.Process(int(next(iter(usage["Pids"]))))


def run_inside(op, alloc, script, **options):
    return op.cli("alloc", "exec", "-t=false", alloc["ID"], "sh", "-c", script, program=" ".join(YURT), **options)


def cgroups_of(process):
    return [Path(each) for each in cgroups.of(f"/proc/{process.pid}").values() if cgroups.TASK_PREFIX in each]


@pytest.fixture(scope="module")
def dev(bwrap):
    with Cluster() as cluster:
        volume = cluster.folder / "private" / "volume"
        volume.mkdir(parents=True)
        volume.chmod(0o777)
        volume.parent.chmod(0o700)
        offered = f"""
            host_volume "open" {{ path = "{volume}" }}
            host_volume "sealed" {{
              path      = "{volume}"
              read_only = true
            }}
            host_volume "around" {{ path = "{cluster.folder}" }}
        """
        cluster.start_dev(drivers="exec", client=offered)
        cluster.wait_nodes(1)
        yield cluster
        assert "Traceback" not in cluster.server.log.read_text()


@pytest.fixture
def op(dev):
    operator = Operator(dev)
    yield operator
    operator.tidy()


def test_a_task_sees_the_system_its_own_folders_and_its_own_processes(op):
    script = f"""
        echo $NOMAD_ALLOC_DIR $NOMAD_TASK_DIR $NOMAD_SECRETS_DIR $(pwd) > /dev/stdout
        touch here /alloc/a /alloc/data/b /local/c /secrets/d /tmp/e /dev/shm/f && echo writable
        grep -E ' /(usr|etc|sys) ' /proc/self/mountinfo | cut -d' ' -f6 | cut -c1-2 | uniq
        test -e {op.cluster.folder} || test -e /proc/{op.cluster.server.process.pid} || echo alone
        grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f2 | uniq
        ls /proc/self/fd | xargs
    """
    alloc = op.finish(batch(isolated(script)))
    assert op.log(alloc).splitlines() == [
        "/alloc /local /secrets /",
        "writable",
        "ro",
        "alone",
        "0" * 16,
        "1",
        "0 1 2 3",
    ]
    assert [op.fs("stat", alloc, path=each).status for each in ("alloc/data/b", "main/tmp/e")] == [200, 200]


def test_tasks_of_a_group_share_alloc_and_nothing_else(op):
    first = isolated("echo hi > /alloc/data/note; touch /secrets/key", "first", Lifecycle={"Hook": "prestart"})
    second = isolated("cat /alloc/data/note; ls -A /secrets; test ! -e /alloc/../first")
    assert op.output(batch(first, second)) == "hi\n"


@pytest.mark.parametrize(("script", "ending"), [("exit 137", (137, 0)), ("kill -KILL $$", (137, 9))])
def test_an_exit_code_is_told_from_a_signal(op, script, ending):
    [terminated] = events(op.finish(batch(isolated(script))), kind="Terminated")
    assert (terminated["ExitCode"], terminated["Signal"], terminated["Details"]["oom_killed"]) == (*ending, "false")


def test_signals_reach_the_task_and_its_end_leaves_nothing_behind(op):
    script = f"trap 'echo hup' HUP; trap 'exit 0' INT; (setsid env -i sleep 3600 &); (true &); {IDLE}"
    alloc = op.start(service(isolated(script)))
    op.wait_log(alloc, "ready")
    process = main_process(op, alloc)
    namespace, folders = Path(f"/proc/{process.pid}/ns/pid").readlink(), cgroups_of(process)
    assert set(process.uids()) == {TASK_USER.pw_uid}
    inside = [
        each.pid for each in process.parent().children(recursive=True)
        if os.path.realpath(f"/proc/{each.pid}/ns/pid").endswith(str(namespace))
    ]  # fmt: skip
    op.api.put(f"/v1/client/allocation/{alloc['ID']}/signal", {"Signal": "SIGHUP"})
    op.wait_log(alloc, "hup")
    assert events(op.stop(alloc), kind="Terminated")[0]["ExitCode"] == 0
    assert len(inside) >= 4 and not any(map(is_alive, inside)) and not any(each.exists() for each in folders)


def test_a_task_starts_again_in_the_folder_that_it_left(op):
    script = "echo run; test -e /local/ran || { touch /local/ran; exit 1; }"
    assert op.output(batch(isolated(script), group={"RestartPolicy": restarts(1)})) == "run\nrun\n"


def test_exec_runs_inside_as_the_tasks_user_and_within_its_limits(op):
    report = "id -u; readlink /proc/self/ns/*; grep ^Cap /proc/self/status; cat /proc/self/cgroup; echo $NOMAD_TASK_DIR"
    alloc = op.start(service(isolated(f"{report}; {IDLE}")))
    done = run_inside(op, alloc, f"{report}; cat; exit 7", stdin="ready\n")
    assert (done.returncode, done.stdout) == (7, op.wait_log(alloc, "ready"))


def test_templates_artifacts_and_change_scripts_use_the_tasks_own_paths(op):
    op.put_var("inside", word="one")
    on_change = {"Command": "/bin/sh", "Args": ["-c", "cat /secrets/word > /alloc/data/seen"], "Timeout": 20 * SECOND}
    templates = [
        template("a ", "${NOMAD_ALLOC_DIR}/data/a"),
        template('{{ file "/alloc/data/tool" | len }} ', "/top"),
        template(
            '{{ with nomadVar "inside" }}{{ .word }}{{ end }}',
            "${NOMAD_SECRETS_DIR}/word",
            Perms="0600",
            ChangeMode="script",
            ChangeScript=on_change,
        ),
    ]
    with web_server({"/tool": b"got "}) as address:
        artifacts = [{"GetterSource": f"{address}/tool", "RelativeDest": "${NOMAD_ALLOC_DIR}/data"}]
        script = f"cat /alloc/data/tool /alloc/data/a /top /secrets/word; {IDLE}"
        alloc = op.start(service(isolated(script, Templates=templates, Artifacts=artifacts)))
    assert op.wait_log(alloc, "ready") == "got a 4 oneready\n"
    op.put_var("inside", word="two")
    wait_for(lambda: op.cat(alloc, "alloc/data/seen") == "two", "the change script")


def test_work_dir_is_a_path_in_the_sandbox(op):
    config = {"command": "pwd", "work_dir": "${NOMAD_TASK_DIR}", "pid_mode": "private", "cap_drop": ["all"]}
    assert op.output(batch(isolated("", Config=config))) == "/local\n"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"Config": {"command": "/opt/absent"}}, 'binary "/opt/absent" could not be found in the sandbox'),
        ({"Config": {"command": "/etc/passwd"}}, '"/etc/passwd" may not be run'),
        ({"Config": {"command": "true", "work_dir": "/absent"}}, '"/absent": no such file'),
        ({"Config": {"command": "true", "pid_mode": "host"}}, 'pid_mode can only be "private"'),
        ({"Config": {"command": "true", "ipc_mode": "host"}}, 'ipc_mode can only be "private"'),
        ({"Config": {"command": "true", "cap_add": ["net_raw"]}}, "cap_add is not supported"),
        ({"User": "root"}, "user.denylist"),
        ({"User": "no-such-user"}, 'there is no user "no-such-user"'),
        ({"Templates": [template("x", "etc/app.conf")]}, "the host's /etc would hide"),
    ],
)
def test_a_task_that_cannot_start_says_why(op, fields, words):
    alloc = op.finish(batch(isolated("true", **fields)))
    assert words in events(alloc)[-2]["DisplayMessage"]
    parents = Limiter.find().parents.values()
    assert not [left for parent in parents for left in parent.glob(f"*{alloc['ID'][:8]}*")]


@pytest.mark.usefixtures("root")
def test_a_task_runs_as_the_user_that_it_names(op):
    assert op.output(batch(isolated("touch /secrets/a && echo $(id -un) $USER", User="daemon"))) == "daemon daemon\n"


@pytest.mark.usefixtures("may_limit")
def test_a_task_that_is_killed_for_memory_says_so(op):
    alloc = op.finish(batch(isolated("exec tail /dev/zero")))
    [terminated] = events(alloc, kind="Terminated")
    assert (terminated["Signal"], terminated["Details"]["oom_killed"]) == (signal.SIGKILL, "true")
    why = op.cli("why", alloc["JobID"], program=" ".join(YURT)).stdout
    assert "more memory than it may" in why and "Its memory is 16 MB" in why


@pytest.mark.usefixtures("may_limit")
def test_memory_max_is_the_limit_and_cpu_is_a_share(op):
    script = f"head -c 40000000 /dev/zero | tail | wc -c; {IDLE}"
    alloc = op.start(service(isolated(script, Resources={"CPU": 512, "MemoryMB": 16, "MemoryMaxMB": 128})))
    assert op.wait_log(alloc, "ready") == "40000000\nready\n"
    names = "cpu.shares", "cpu.weight"
    shares = [cgroups.read(each, name) for each in cgroups_of(main_process(op, alloc)) for name in names]
    assert "".join(shares) in ("512\n", "50\n")


def test_what_one_job_writes_to_a_host_volume_another_reads(op):
    op.output(mounting("echo kept | tee /srv/data/file", "open"))
    assert (op.cluster.folder / "private/volume/file").stat().st_uid == TASK_USER.pw_uid
    assert (
        op.output(mounting("cat /local/in/file", "sealed", volume_read_only=True, Destination="local/in")) == "kept\n"
    )


@pytest.mark.parametrize("options", [{"volume_read_only": True}, {"ReadOnly": True}])
def test_a_read_only_volume_cannot_be_written(op, options):
    assert "Read-only file system" in op.output(mounting("! touch /srv/data/new 2>&1", "open", **options))


def test_a_volume_that_the_node_offers_read_only_is_not_given_to_a_writer(op):
    assert op.settle(mounting("true", "sealed"))["FailedTGAllocs"]


def test_a_volume_does_not_show_the_agents_data(op):
    assert op.output(mounting("ls /srv/data/dev; ls -A /srv/data/dev/data", "around")) == "agent.hcl\nagent.log\ndata\n"


@pytest.mark.parametrize(
    ("mount", "words"),
    [
        ({"Volume": "w"}, 'the group has no volume "w"'),
        ({"Destination": "/"}, "needs a destination"),
        ({"PropagationMode": "sideways"}, "propagation mode"),
        ({"PropagationMode": "bidirectional"}, "cannot be bidirectional"),
    ],
)
def test_a_bad_mount_is_refused(op, mount, words):
    assert_refused(op.try_submit(mounting("true", "open", **mount)), words)


def test_a_mount_is_refused_on_a_driver_that_cannot_make_it(op):
    job = mounting("true", "open")
    job["TaskGroups"][0]["Tasks"][0]["Driver"] = "raw_exec"
    assert_refused(op.try_submit(job), "the raw_exec driver cannot mount a volume")


@pytest.mark.anyio
async def test_a_simulated_node_pretends_to_mount():
    async with yurt.Cluster(nodes=0, simulate=True, virtual_time=True) as cluster:
        await cluster.add_node(host_volumes={"photos": "/not/on/this/machine"})
        outcome = await (await cluster.submit(mounting("true", "photos"))).wait()
        assert [each.client_status for each in outcome.allocations] == ["complete"]


@pytest.mark.usefixtures("bwrap")
def test_a_task_outlives_its_agent_but_not_its_keeper(agents):
    agents.start_server()
    client, op = agents.start_client("a", drivers="exec"), Operator(agents)
    agents.wait_nodes(1)
    alloc = op.start(service(isolated(IDLE), group={"RestartPolicy": restarts(1)}))
    process = main_process(op, alloc)
    client.kill()
    client.start().wait_healthy()
    wait_for(lambda: run_inside(op, alloc, "true").returncode == 0, "the task to be taken back")
    assert main_process(op, alloc) == process

    process.parent().kill()
    op.wait_log(alloc, "ready", times=2)
    assert not is_alive(process.pid) and "keeper" in events(op.fresh(alloc), kind="Terminated")[0]["DisplayMessage"]
    op.stop(alloc)


@pytest.mark.parametrize(
    ("bwrap", "words"), [("", "is not installed"), ("#!/bin/sh\necho not here >&2; exit 1", "a sandbox: not here")]
)
def test_without_a_working_bubblewrap_the_driver_is_undetected(agents, bwrap, words):
    if bwrap:
        (agents.folder / "bwrap").write_text(bwrap)
        (agents.folder / "bwrap").chmod(0o755)
    agents.env["PATH"] = str(agents.folder)
    agents.start_dev(drivers="exec")
    [node_id] = agents.wait_nodes(1).values()
    node = agents.api.get(f"/v1/node/{node_id}")
    assert not node["Drivers"]["exec"]["Detected"] and "driver.exec" not in node["Attributes"]
    assert words in node["Drivers"]["exec"]["HealthDescription"]
    assert words in Operator(agents).submit(batch(isolated("true")))["Warnings"]


def test_where_user_namespaces_are_forbidden_the_driver_is_undetected(agents, without_user_namespaces):
    agents.command = [*without_user_namespaces, *agents.command]
    agents.start_dev(drivers="exec")
    agents.wait_nodes(1)
    assert "bubblewrap cannot" in agents.api.get("/v1/nodes")[0]["Drivers"]["exec"]["HealthDescription"]


def test_an_agent_that_is_not_root_isolates_tasks_and_says_that_it_cannot_limit_them(agents, as_daemon):
    agents.command = [*as_daemon, *agents.command]
    (data := agents.folder / "data").mkdir()
    shutil.chown(data, "daemon")
    agents.start_dev(drivers="exec", extra=f'data_dir = "{data}"')
    agents.wait_nodes(1)
    op = Operator(agents)
    assert "limits are not enforced" in op.api.get("/v1/nodes")[0]["Drivers"]["exec"]["HealthDescription"]

    alloc = op.start(service(isolated(f"id -un; test -e {data} || echo alone; {IDLE}")))
    assert op.wait_log(alloc, "ready") == "daemon\nalone\nready\n"
    assert run_inside(op, alloc, "ls -d /local").stdout == "/local\n"
    assert events(op.stop(alloc), kind="Terminated")[0]["Signal"] == signal.SIGINT
    assert "may not run tasks as" in events(op.finish(batch(isolated("true", User="nobody"))))[-2]["DisplayMessage"]
