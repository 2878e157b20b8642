import msgspec
import pytest

from yurt.model.errors import Invalid
from yurt.model.job.changes import needs_replacement
from yurt.model.job.defaults import complete_job
from yurt.model.job.diff import diff_jobs
from yurt.model.job.spec import Job
from yurt.model.validation.job import validate
from yurt.model.validation.unhonoured import warnings
from yurt.runtime.units import SECOND

from support import job, mock, spec

TEMPLATE = {"EmbeddedTmpl": "x", "DestPath": "local/x"}
NEWER = job(
    "service",
    mock(Actions=[{"Name": "hello", "Command": "echo"}], Templates=[TEMPLATE | {"Once": True}]),
    group={"Disconnect": {"LostAfter": SECOND}},
)


def test_unset_fields_are_left_out_of_the_json():
    older = msgspec.json.encode(job("service", mock(Actions=[], Templates=[TEMPLATE | {"Once": False}])))
    names = (b'"Disconnect"', b'"Actions"', b'"Once"')
    assert [(name in older, name in msgspec.json.encode(NEWER)) for name in names] == [(False, True)] * 3


def test_they_are_stored_compared_and_honoured():
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(NEWER), type=Job) == NEWER
    [group] = diff_jobs(job("service"), NEWER)["TaskGroups"]
    assert [each["Name"] for each in group["Objects"] + group["Tasks"][0]["Objects"]] == [
        "Disconnect",
        "Template",
        "Action",
    ]
    assert warnings(NEWER) == []
    assert not needs_replacement(job("service"), job("service", mock(Actions=[{"Name": "a", "Command": "b"}])), "work")


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ({}, (0, 0)),
        ({"MaxClientDisconnect": 5}, (5, 0)),
        ({"Disconnect": {"LostAfter": 5}}, (5, 0)),
        ({"StopAfterClientDisconnect": 5}, (0, 5)),
        ({"Disconnect": {"StopOnClientAfter": 5}}, (0, 5)),
    ],
)
def test_both_spellings_of_disconnect_mean_the_same(group, expected):
    [found] = job("service", group=group).groups
    assert (found.lost_after_ns, found.stop_on_client_after_ns) == expected


@pytest.mark.parametrize(
    ("task", "group", "message"),
    [
        ({}, {"Disconnect": {"LostAfter": 1}, "MaxClientDisconnect": 1}, "only one of them"),
        ({}, {"Disconnect": {"LostAfter": 1, "StopOnClientAfter": 1}}, "cannot have both"),
        ({}, {"Disconnect": {"Reconcile": "keep_orignal"}}, 'did you mean "keep_original"'),
        ({"Actions": [{"Name": "a"}]}, {}, "has no command"),
        ({"Actions": [{"Name": "a b", "Command": "c"}]}, {}, "letters, digits and dashes"),
        ({"Resources": {"Cores": 1, "CPU": 100}}, {}, "not both"),
        ({"Templates": [TEMPLATE | {"DestPath": "../../x"}]}, {}, "escapes"),
        ({"Templates": [TEMPLATE, TEMPLATE]}, {}, "defined twice"),
        ({"Templates": [{"DestPath": "x"}]}, {}, "source or data"),
        ({"Templates": [TEMPLATE | {"Perms": "rw"}]}, {}, "not octal"),
        ({"Templates": [TEMPLATE | {"ChangeMode": "script"}]}, {}, "change_script"),
        ({"Templates": [TEMPLATE | {"ChangeMode": "signal", "Envvars": True}]}, {}, "environment"),
        ({"Artifacts": [{"GetterSource": "s", "RelativeDest": "/../../x"}]}, {}, "escapes"),
        ({"Artifacts": [{"GetterSource": "s", "GetterOptions": {"checksum": "md5:12"}}]}, {}, "32 hexadecimal"),
    ],
)
def test_what_is_refused(task, group, message):
    with pytest.raises(Invalid, match=message):
        validate(complete_job(spec("service", mock(**task), group=group)))


def test_cores_stand_in_for_cpu_and_the_shared_folder_is_inside():
    task = mock(Resources={"Cores": 2}, Templates=[TEMPLATE | {"DestPath": "../alloc/x"}])
    assert job("service", task).groups[0].tasks[0].resources.cpu == 0
