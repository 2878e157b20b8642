"""Changing policies, roles and tokens."""

import re
import secrets
import uuid

from msgspec.structs import replace

from yurt.actors.server.commands.command import Command, upsert
from yurt.jobspec.policy_file import read_rules
from yurt.model.acl.records import Bootstrap, Policy, Role, RoleLink, Token
from yurt.model.errors import Invalid
from yurt.model.record import moment, nanoseconds
from yurt.model.scopes import check_naming
from yurt.model.text.duration import format_duration
from yurt.state.store import State
from yurt.state.transaction import Transaction

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONGEST_NAME = 256


def _mint(tx: Transaction, token: Token, secret: str = "") -> Token:
    secret = secret or str(uuid.UUID(bytes=secrets.token_bytes(16)))
    fresh = replace(token, id=tx.entropy.uuid(), secret=secret, created_at=moment(tx.now_ns))
    return upsert(tx, tx.state.tokens, fresh)


class BootstrapAcl(Command[Token], frozen=True):
    secret: str = ""
    reset_index: int = 0
    """It can be done again by whoever can write this number in the server's data folder."""

    def apply(self, tx: Transaction) -> Token:
        if (done := tx.state.bootstrap.get("")) and done.modify_index != self.reset_index:
            raise Invalid(f"ACL bootstrap already done (reset index: {done.modify_index})")
        if self.secret and (not _UUID.fullmatch(self.secret) or self.secret in tx.state.tokens_by_secret):
            raise Invalid("invalid ACL token: the bootstrap secret must be a UUID that is not in use")
        tx.put(tx.state.bootstrap, Bootstrap())
        return _mint(tx, Token(name="Bootstrap Token", type="management", is_global=True), self.secret)


class PutPolicy(Command[None], frozen=True):
    policy: Policy

    def apply(self, tx: Transaction) -> None:
        check_naming("policy", self.policy.name, self.policy.description)
        read_rules(self.policy.rules)
        scope = self.policy.workload
        if scope and (
            (scope.job_id and not scope.namespace)
            or (scope.group and not scope.job_id)
            or (scope.task and not scope.group)
        ):
            raise Invalid("in a policy's JobACL, a task needs its group, a group its job, and a job its namespace")
        upsert(tx, tx.state.policies, self.policy)


class PutRole(Command[Role], frozen=True):
    role: Role

    def apply(self, tx: Transaction) -> Role:
        state, role = tx.state, self.role
        check_naming("role", role.name, role.description)
        if any(other.id != role.id for other in state.roles_by_name[role.name]):
            raise Invalid(f'a role with the name "{role.name}" already exists')
        if not role.policies:
            raise Invalid("a role needs at least one policy")
        for link in role.policies:
            if link.name not in state.policies:
                raise Invalid(f'cannot find the policy "{link.name}"')
        role_id = state.roles[role.id].id if role.id else tx.entropy.uuid()
        return upsert(tx, state.roles, replace(role, id=role_id, policies=list(dict.fromkeys(role.policies))))


class PutToken(Command[Token], frozen=True):
    """Without an ID it is a new one. Only the name, type, policies and roles of an old one can change."""

    token: Token
    ttl_ns: int
    ttl_limits_ns: tuple[int, int]

    def apply(self, tx: Transaction) -> Token:
        token = replace(self.token, roles=list(dict.fromkeys(_resolve(tx.state, each) for each in self.token.roles)))
        if token.type not in ("client", "management"):
            raise Invalid('the token type must be "client" or "management"')
        if token.type == "client" and not token.policies and not token.roles:
            raise Invalid("the client token is missing policies or roles")
        if token.type == "management" and (token.policies or token.roles):
            raise Invalid("a management token cannot have policies or roles")
        if len(token.name) > _LONGEST_NAME:
            raise Invalid(f"the token's name is longer than {_LONGEST_NAME} characters")
        if not token.id:
            return _mint(tx, self._with_expiry(token, tx.now_ns))
        old = tx.state.tokens[token.id]
        if token.is_global != old.is_global or token.expiration_time not in (None, old.expiration_time):
            raise Invalid("neither a token's expiration nor whether it is global can change")
        return tx.put(
            tx.state.tokens, old, name=token.name, type=token.type, policies=token.policies, roles=token.roles
        )

    def _with_expiry(self, token: Token, now_ns: int) -> Token:
        if not token.expiration_time and not self.ttl_ns:
            return token
        if token.expiration_time and not token.expiration_time.tzinfo:
            raise Invalid("the token's expiration time needs a time zone")
        ttl_ns = nanoseconds(token.expiration_time) - now_ns if token.expiration_time else self.ttl_ns
        least, most = self.ttl_limits_ns
        if not least <= ttl_ns <= most:
            raise Invalid(f"the expiration must be from {format_duration(least)} to {format_duration(most)} ahead")
        return replace(token, expiration_time=moment(now_ns + ttl_ns))


def _resolve(state: State, link: RoleLink) -> RoleLink:
    role = state.roles.get(link.id) if link.id else next(iter(state.roles_by_name[link.name]), None)
    if role is None:
        raise Invalid(f'cannot find the role "{link.id or link.name}"')
    return RoleLink(id=role.id)


class DeletePolicy(Command[None], frozen=True):
    name: str

    def apply(self, tx: Transaction) -> None:
        tx.delete(tx.state.policies, self.name)


class DeleteRole(Command[None], frozen=True):
    role_id: str

    def apply(self, tx: Transaction) -> None:
        tx.delete(tx.state.roles, tx.state.roles[self.role_id].id)


class DeleteToken(Command[None], frozen=True):
    accessor_id: str

    def apply(self, tx: Transaction) -> None:
        tx.delete(tx.state.tokens, tx.state.tokens[self.accessor_id].id)
