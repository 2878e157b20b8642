"""The answer to "what happened, and why?"."""

from yurt.model.record import Record

KINDS = ("job", "allocation", "evaluation", "node")


class NodeOutcome(Record, frozen=True, kw_only=True):
    """What became of a system or sysbatch job's group on one node."""

    node_id: str
    node_name: str
    group: str
    outcome: str
    """An allocation's client status, or `waiting` or `skipped`."""
    reason: str = ""
    alloc_id: str = ""


class Explanation(Record, frozen=True, kw_only=True):
    kind: str
    id: str
    headline: str
    causes: list[str] = []
    next: list[str] = []
    """What will happen, and when."""
    remedies: list[str] = []
    """What would change it."""
    stderr: list[str] = []
    """The last lines that the failed task wrote."""
    nodes: list[NodeOutcome] = []

    def sections(self) -> dict[str, list[str]]:
        several = len({each.group for each in self.nodes}) > 1
        nodes = [
            f"{each.node_name}{f' ({each.group})' * several}: {each.outcome}{f', {each.reason}' if each.reason else ''}"
            for each in self.nodes
        ]
        titled = {
            "Why": self.causes,
            "Last lines of stderr": self.stderr,
            "On each node": nodes,
            "What happens next": self.next,
            "What would change it": self.remedies,
        }
        return {title: lines for title, lines in titled.items() if lines}

    def __str__(self) -> str:
        parts = ("\n  ".join([f"{title}:", *lines]) for title, lines in self.sections().items())
        return "\n\n".join([self.headline, *parts])
