import json

import pytest

from yurt.jobspec.source import Source
from yurt.jobspec.volume_file import read_volume
from yurt.model.errors import Invalid

HCL = """
id           = "disk"
type         = "csi"
capacity_min = "1.5 KiB"
capacity_max = "2G"
capability { access_mode = "single-node-writer" }
capability { attachment_mode = "block-device" }
mount_options { mount_flags = ["noatime"] }
topology_request {
  required {
    topology { segments { rack = "1" } }
    topology { segments { "example.com/zone" = "a", rack = 2 } }
  }
}
parameters = { fast = true }
"""
JSON = {
    "id": "disk",
    "capacity_min": 1536,
    "capacity_max": "2gb",
    "capability": [{"access_mode": "single-node-writer"}, {"attachment_mode": "block-device"}],
    "mount_options": [{"mount_flags": ["noatime"]}],
    "topology_request": {
        "required": {"topology": [{"segments": {"rack": "1"}}, {"segments": {"example.com/zone": "a", "rack": "2"}}]}
    },
    "parameters": {"fast": "true"},
}


def read(text):
    return read_volume(Source.decode("volume", text.encode()))


@pytest.mark.parametrize("text", [HCL, json.dumps(JSON)], ids=["hcl", "json"])
def test_repeated_blocks_and_sizes(text):
    assert read(text) == {
        "ID": "disk",
        "RequestedCapacityMin": 1536,
        "RequestedCapacityMax": 2_000_000_000,
        "RequestedCapabilities": [{"AccessMode": "single-node-writer"}, {"AttachmentMode": "block-device"}],
        "MountOptions": {"MountFlags": ["noatime"]},
        "RequestedTopologies": {
            "Required": [{"Segments": {"rack": "1"}}, {"Segments": {"example.com/zone": "a", "rack": "2"}}]
        },
        "Parameters": {"fast": "true"},
    }


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('plugin = "x"', 'unknown setting "plugin"; did you mean "plugin_id"'),
        ('capacity_min = "lots"', "expected a size"),
        ('type = "host"', 'the type must be "csi"'),
        ('id = "again"', '"id" is set twice'),
        ('capability = "all"', "expected a block"),
    ],
)
def test_a_mistake_is_named_with_its_line(line, complaint):
    with pytest.raises(Invalid, match=f"volume:2:.*{complaint}"):
        read(f'id = "disk"\n{line}\n')
