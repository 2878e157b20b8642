import pytest

from yurt.agent.config_file import load_config
from yurt.model.errors import Invalid
from yurt.runtime.units import MINUTE


@pytest.fixture
def load(tmp_path):
    def load(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.{'json' if text.startswith('{') else 'hcl'}").write_text(text)
        return load_config([tmp_path])

    return load


def test_files_merge_and_blocks_and_maps_mean_the_same(load):
    config, warnings = load(
        'name = "a"\nports = { http = 1, rpc = 2 }\nclient {\n meta { "a.b" = 1 } options = { "k" = "${v}" }\n}',
        '{"name": "b", "client": [{"meta": {"c": "d"}, "host_volume": {"v": {"path": "/x"}}}], '
        '"server": {"heartbeat_grace": "1m"}}',
        'ports { http = 3 }\nconsul { anything = "goes" }\nplugin "raw_exec" { config { enabled = true } }',
    )
    assert (config.name, config.ports.http, config.ports.rpc, config.server.heartbeat_grace_ns) == ("b", 3, 2, MINUTE)
    assert (config.client.meta, config.client.options) == ({"a.b": "1", "c": "d"}, {"k": "${v}"})
    assert (config.client.host_volume["v"].path, config.plugin["raw_exec"].config, warnings) == (
        "/x",
        {"enabled": True},
        [],
    )


def test_a_setting_that_would_matter_but_is_not_supported_gets_a_warning(load):
    [warning] = load('\nlog_file = "x"').warnings
    assert "0.hcl:2:1: log_file is not supported" in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("client {\n  enabld = true\n}", '0.hcl:2:3: unknown setting "client.enabld"; did you mean "enabled"?'),
        ('ports { http = "web" }', 'ports.http must be a number, not "web"'),
        ("ports { http = 70000 }", "must be a port number"),
        ('server { heartbeat_grace = "soon" }', "is not a duration"),
        ("server = 1", "server must be a block"),
        ("server { bootstrap_expect = 3 }", "cannot exceed 1 without etcd"),
        ("server { etcd {} }", "server.etcd needs endpoints"),
        ('server { etcd { endpoints = ["127.0.0.1:1"] } }', "must be URLs"),
        ('server { etcd { lease_ttl = "2500ms" } }', "whole seconds"),
        ('tls { tls_min_version = "tls10" }', "tls12"),
        ('client { reserved { reserved_ports = "9-1" } }', "ports and ranges"),
        ("name = bare", "needs quotes"),
    ],
)
def test_a_bad_setting_is_refused_with_its_place(load, text, message):
    with pytest.raises(Invalid) as caught:
        load(text)
    assert message in str(caught.value) and "0.hcl:" in str(caught.value)
