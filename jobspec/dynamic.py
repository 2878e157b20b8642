"""A `dynamic` block stands for one block for each item of a collection."""

from collections.abc import Iterator

from yurt.jobspec import syntax
from yurt.jobspec.binding import bind
from yurt.jobspec.evaluate import Scope, evaluate_as, evaluate_whole
from yurt.jobspec.syntax import Attribute, Block, Expression
from yurt.jobspec.values import pairs
from yurt.model.errors import did_you_mean

_ARGUMENTS = ("for_each", "iterator", "labels")


def expand(dynamic: Block, scope: Scope) -> Iterator[tuple[Block, Scope]]:
    """Each block comes with the scope in which its content is read."""
    settings, content = _parts(dynamic)
    [name] = dynamic.labels
    iterator = settings.get("iterator", syntax.Name(dynamic.place, name))
    if not isinstance(iterator, syntax.Name):
        raise iterator.place.error("an iterator is a plain name, without quotes")
    for key, value in evaluate_as(pairs, settings["for_each"], scope, "for_each"):
        inner = scope.with_names({iterator.name: {"key": key, "value": value}})
        written = settings.get("labels")
        labels = bind(evaluate_whole(written, inner), list[str], written.place, "labels") if written else []
        yield Block(dynamic.place, name, labels, content.body), inner


def _parts(dynamic: Block) -> tuple[dict[str, Expression], Block]:
    for item in dynamic.body:
        if item.name not in (_ARGUMENTS if isinstance(item, Attribute) else ("content",)):
            hint = did_you_mean(item.name, [*_ARGUMENTS, "content"]) or "; it may belong inside content { ... }"
            raise item.place.error(f'a dynamic block has no "{item.name}"{hint}')
    settings = {item.name: item.value for item in dynamic.body if isinstance(item, Attribute)}
    contents = [item for item in dynamic.body if isinstance(item, Block)]
    if "for_each" not in settings or len(contents) != 1 or contents[0].labels:
        raise dynamic.place.error("a dynamic block needs for_each, and one content { ... }")
    return settings, contents[0]
