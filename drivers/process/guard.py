"""What a node's config forbids the tasks of one driver."""

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from yurt.drivers.keeper.processes import account, identity
from yurt.drivers.process.settings import ProcessSettings, parse_ids
from yurt.model.errors import Invalid


class Guard(NamedTuple):
    plugin: str
    """The label of the block that the settings are from."""
    settings: ProcessSettings
    denied_users: Collection[str] = ()

    @property
    def fault(self) -> str:
        """Why no task may run, if none may."""
        names = " and ".join(self.settings.unreadable)
        return names and f'this node runs no such task: {names} in its plugin "{self.plugin}" cannot be read'

    def admit(self, user: str) -> None:
        """Raises `Invalid`, unless a task may run as that user. With no name, it is the agent's own."""
        if self.fault:
            raise Invalid(self.fault)
        who = f'"{user}"' if user else "the agent's own user"
        if self.denied_users and self._is_denied(user):
            see = "its options user.denylist and user.checked_drivers"
            raise Invalid(f"this node runs no such task as {who}: see {see}")
        if self.settings.denied_host_uids or self.settings.denied_host_gids:
            for setting, ids in zip(("denied_host_uids", "denied_host_gids"), _ids_of(user), strict=True):
                spans = parse_ids(getattr(self.settings, setting)) or ()
                if denied := [each for each in ids if any(each in span for span in spans)]:
                    see = f'{setting} in its plugin "{self.plugin}" has {denied[0]}'
                    raise Invalid(f"this node runs no such task as {who}: {see}")

    def scrub(self, env: Mapping[str, str]) -> Mapping[str, str]:
        return without(env, self.settings.denied_envvars) if self.settings.denied_envvars else env

    def _is_denied(self, user: str) -> bool:
        """An account may have several names."""
        uids = _uids([user]) if user else {os.geteuid()}
        return user in self.denied_users or not uids.isdisjoint(_uids(self.denied_users))


def without(env: Mapping[str, str], patterns: Collection[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not any(fnmatchcase(name, each) for each in patterns)}


def _uids(users: Iterable[str]) -> set[int]:
    found = set()
    for user in users:
        with contextlib.suppress(ValueError):
            found.add(account(user)[0])
    return found


def _ids_of(user: str) -> tuple[list[int], list[int]]:
    """The user and all the groups that the keeper would give the process."""
    try:
        other = identity(user)
    except ValueError as error:
        raise Invalid(str(error)) from None
    if other:
        return [other["user"]], [other["group"], *other["extra_groups"]]
    return [os.geteuid()], [os.getegid(), *os.getgroups()]
