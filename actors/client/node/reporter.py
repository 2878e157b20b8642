"""The reporter: joins the server for a node, sends its heartbeats, and delivers its reports."""

import logging

from yurt.actors.client.context import NodeContext
from yurt.actors.rpc.link import AllocReport, Heartbeat, Join, LinkLost, Report
from yurt.model.node import Node
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.errors import Unavailable, YurtError
from yurt.runtime.messages import Ask, Message, Reply
from yurt.runtime.units import SECOND

log = logging.getLogger("yurt")

_RETRY_NS = SECOND
_REPORTS_AT_ONCE = 1000


class Introduce(Ask[None], frozen=True):
    """Join as this node, from now on. It is answered once the server has it."""

    node: Node


class AwaitJoined(Ask[None], frozen=True):
    pass


class Refusal(Ask[str], frozen=True):
    """Why the server will not have the node. It is empty unless one has said so since the node last joined."""


class Deliver(Message, frozen=True):
    report: AllocReport
    may_wait: bool = False
    """It may soon be outdated, so it waits a moment unless another goes anyway."""


class Delivered(Message, frozen=True):
    """These are durable on the server."""

    reports: list[AllocReport]


class InTouch(Message, frozen=True):
    """The server has answered, and is next due to within this time."""

    interval_ns: int


class _HeldBack(Message, frozen=True):
    pass


class _Beat(Message, frozen=True):
    pass


class _Answered(Message, frozen=True):
    round: int
    interval_ns: int | YurtError | None


class _Acknowledged(Message, frozen=True):
    reports: list[AllocReport]
    error: YurtError | None


class Reporter(Actor):
    """One batch of reports is under way at a time. Meanwhile newer ones replace older, which bounds the queue."""

    answers = (Introduce, AwaitJoined, Refusal)

    def __init__(self, context: NodeContext, node: Node, node_actor: Ref) -> None:
        self._context, self._node, self._node_actor = context, node, node_actor
        self._round = 0  # an answer from before the latest join is stale
        self._is_joined = self._is_sending = self._is_holding_back = False
        self._unsent: dict[str, AllocReport] = {}
        self._waiting: list[Reply[None]] = []
        self._last_refusal = ""

    def started(self) -> None:
        self._join()

    def receive(self, message: Message) -> str | None:
        match message:
            case Deliver(report, may_wait):
                if not may_wait:
                    self._is_holding_back = False
                elif not self._unsent:
                    self._is_holding_back = True
                    self.set_timer("hold back", self._context.report_delay_ns, _HeldBack())
                self._unsent[report.id] = report
            case _HeldBack():
                self._is_holding_back = False
            case _Acknowledged(reports, None):
                self._is_sending = False
                self._node_actor.tell(Delivered(reports))
            case _Acknowledged(reports):
                self._is_sending, self._unsent = False, {report.id: report for report in reports} | self._unsent
                self._join_later()
            case _Beat():
                self._ask(Heartbeat(self._node.id))
            case _Answered(answered_round, answer) if answered_round == self._round:
                self._on_answer(answer)
            case LinkLost():
                self._join()
            case Introduce(node):
                self._node = node
                self._waiting.append(self.defer())
                self._join()
            case AwaitJoined() if not self._is_joined:
                self._waiting.append(self.defer())
            case Refusal():
                return self._last_refusal
        return None

    def drained(self) -> None:
        if self._unsent and self._is_joined and not (self._is_sending or self._is_holding_back):
            self._is_sending = True
            reports = [self._unsent.pop(alloc_id) for alloc_id in list(self._unsent)[:_REPORTS_AT_ONCE]]
            self.request(
                self._context.server, Report(self._node.id, reports), lambda error: _Acknowledged(reports, error)
            )

    def _join(self) -> None:
        self._is_joined, self._round = False, self._round + 1
        self.cancel_timer("next")
        self._ask(Join(self._node, self._context.secret, self._node_actor, self._context.record.cluster))

    def _join_later(self) -> None:
        self._is_joined, self._round = False, self._round + 1
        self.set_timer("next", _RETRY_NS, LinkLost())

    def _ask(self, message: Join | Heartbeat) -> None:
        this_round = self._round
        self.request(self._context.server, message, lambda answer: _Answered(this_round, answer))  # type: ignore[misc]

    def _on_answer(self, answer: int | YurtError | None) -> None:
        if answer is None:
            self._join()
        elif isinstance(answer, YurtError):
            if not isinstance(answer, Unavailable) and str(answer) != self._last_refusal:
                self._last_refusal = str(answer)
                log.error("the server refuses node %s: %s", self._node.name, answer)
            self._join_later()
        else:
            if self._last_refusal:
                log.warning("the server accepts node %s again", self._node.name)
            self._is_joined, self._last_refusal = True, ""
            self.set_timer("next", answer, _Beat())
            self._node_actor.tell(InTouch(answer))
            while self._waiting:
                self._waiting.pop().send(None)
