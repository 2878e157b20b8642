import os
import pwd

import pytest

from yurt.drivers.contract import Setup
from yurt.drivers.process.raw_exec import RawExec, RawExecSettings
from yurt.drivers.process.settings import parse_ids, without
from yurt.model.errors import Invalid

ME = pwd.getpwuid(os.geteuid())
OTHER = next(each for each in pwd.getpwall() if each.pw_uid not in (0, ME.pw_uid))


def guard(users=(), **settings):
    given = {"settings": RawExecSettings(**settings), "denied_users": users, "is_dev": True}
    return RawExec(Setup(name="raw_exec", runtime=None, keeper=object(), **given))


def test_ids_are_numbers_and_ranges_with_both_ends():
    assert (parse_ids(" "), parse_ids("0, 5 - 7")) == ([], [range(1), range(5, 8)])
    assert [parse_ids(each) for each in ("root", "7-5", "-1", "1,,2", "1-2-3")] == [None] * 5


@pytest.mark.parametrize(
    ("closed", "user", "words"),
    [
        (guard(denied_host_uids=f"{ME.pw_uid}"), "", "denied_host_uids"),
        (guard(denied_host_uids=f"0-{OTHER.pw_uid}"), OTHER.pw_name, "denied_host_uids"),
        (guard(denied_host_gids=f"{os.getegid()}"), "", "denied_host_gids"),
        (guard(denied_host_gids=f"{OTHER.pw_gid}"), OTHER.pw_name, "denied_host_gids"),
        (guard(denied_host_uids="0"), "no-such-user", "there is no user"),
        (guard([ME.pw_name]), "", "user.denylist"),
        (guard([OTHER.pw_name]), OTHER.pw_name, "user.denylist"),
        (guard(denied_envvars=None), "", 'denied_envvars in its plugin "raw_exec" cannot be read'),
    ],
)
def test_a_refusal_names_the_setting(closed, user, words):
    with pytest.raises(Invalid, match=words):
        closed.admit(user)


def test_only_the_tasks_own_user_and_groups_count(monkeypatch):
    wary = guard([ME.pw_name, "no-such-user"], denied_host_uids=f"{ME.pw_uid}", denied_host_gids="4000000")
    wary.admit(OTHER.pw_name)
    monkeypatch.setattr(os, "getgrouplist", lambda _, primary: [primary, 4_000_000])
    with pytest.raises(Invalid, match="has 4000000"):
        wary.admit(OTHER.pw_name)


def test_variables_are_taken_out_by_name_or_pattern():
    env = dict.fromkeys(("AWS_KEY", "MY_TOKEN", "KEY", "KEYS"), "")
    assert list(without(env, ["AWS_*", "*_TOKEN", "KEY"])) == ["KEYS"]
