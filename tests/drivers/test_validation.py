import os
import subprocess
import sys

import pytest

from yurt import Cluster
from yurt.drivers.validation import config_warnings

from support import job, spec

PORTS = {"Networks": [{"DynamicPorts": [{"Label": "web-ui"}]}]}


def task(driver="raw_exec", config=None, script=None, **fields):
    return {"Name": "t", "Driver": driver, "Config": config or {"command": "sh", "args": ["-c", script]}} | fields


def env_template(data):
    return [{"EmbeddedTmpl": data, "DestPath": "local/env", "Envvars": True}]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (task(config={"comand": "x"}), 'no option "comand"; did you mean "command"?'),
        (task(config={"args": []}), "missing required field `command`"),
        (task(config={"command": "${HOME}/x", "args": "a"}), "`args`"),
        (task(config={"command": "x", "work_dir": "local"}), "absolute path"),
        (task("subprocess", {"module": "a", "command": "b"}), "exactly one of"),
        (task("mock_driver", {"run_for": "soon"}), "not a duration"),
        (task(script="for f in *; do echo ${f} ${f}; done"), "write $f"),
        (task(script="echo ${NOMAD_PORT_webui}"), 'did you mean "NOMAD_PORT_web_ui"?'),
        (task(script="echo ${B}", Templates=env_template('{{ with nomadVar "a" }}\nA={{ .a }}\n{{ end }}')), "${B}"),
    ],
)
def test_what_would_fail_on_the_node_is_reported_once(written, expected):
    [found] = config_warnings(job("batch", written, group=PORTS))
    assert found.startswith('group "work", task "t": ') and expected in found


@pytest.mark.parametrize(
    "written",
    [
        task(script="serve ${CSI_ENDPOINT}", CSIPluginConfig={"ID": "store", "Type": "node"}),
        task(script="echo $f $${f} ${f:-x} ${PATH} ${attr.cpu.arch} ${NOMAD_ADDR_web-ui}"),
        task(script='echo ${A} ${env["a.b"]} ${NOMAD_META_K}', Env={"A": "1", "a.b": "2"}, Meta={"k": "v"}),
        task(script="echo ${A}", Templates=env_template('A={{ env "B" }}')),
        task(script="echo ${A}", Templates=env_template("{{ range $k, $v := .x }}{{ $k }}={{ $v }}\n{{ end }}")),
        task(config={"command": "x", "work_dir": "${NOMAD_TASK_DIR}"}),
        task("docker", {"image": "x"}),
    ],
)
def test_what_may_work_is_not(written):
    assert config_warnings(job("batch", written, group=PORTS)) == []


@pytest.mark.anyio
async def test_every_variable_that_a_node_defines_is_known():
    async with Cluster() as cluster:
        running = await cluster.submit(spec("batch", task(config={"command": "env"}, Meta={"a-b": "c"}), group=PORTS))
        output = await (await running.wait()).allocations[-1].logs()
    names = [line.partition("=")[0] for line in output.splitlines() if line.startswith("NOMAD_")]
    script = " ".join(f"${{{name}}}" for name in names if name not in os.environ)
    assert "NOMAD_ALLOC_ID" in script
    assert config_warnings(job("batch", task(script=script, Meta={"a-b": "c"}), group=PORTS)) == []


def test_it_imports_no_driver():
    program = "import sys, yurt.drivers.validation; print('asyncio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
