"""A job file's `variable` and `locals` blocks."""

from collections.abc import Iterator, Mapping
from typing import Any

from yurt.jobspec.evaluate import Scope, evaluate
from yurt.jobspec.parser import parse_expression
from yurt.jobspec.source import Source
from yurt.jobspec.syntax import Attribute, Block, Expression
from yurt.model.errors import Invalid, did_you_mean

BLOCKS = ("variable", "variables", "locals")


class _Lazy(Mapping[str, Any]):
    """Each is worked out when it is first used, so that they can be written in any order."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.expressions: dict[str, Expression] = {}
        self.known: dict[str, Any] = {}
        self._under_way: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        if name not in self.known:
            expression = self.expressions[name]
            if name in self._under_way:
                raise expression.place.error(f'"{name}" is defined in terms of itself')
            self._under_way.add(name)
            self.known[name] = evaluate(expression, self._scope)
        return self.known[name]

    def __contains__(self, name: object) -> bool:
        return name in self.known or name in self.expressions

    def __iter__(self) -> Iterator[str]:
        return iter(self.expressions | self.known)

    def __len__(self) -> int:
        return len(self.expressions | self.known)


def scope_of(blocks: list[Block], given: Mapping[str, Any]) -> Scope:
    scope: dict[str, Any] = {}
    variables, local = scope["var"], scope["local"] = _Lazy(scope), _Lazy(scope)
    declared = []
    for block in blocks:
        settings = {item.name: item for item in block.body if isinstance(item, Attribute)}
        for item in block.body:
            if isinstance(item, Block) or (
                block.name == "variable" and item.name not in ("default", "description", "type")
            ):
                raise item.place.error(f'"{item.name}" is not supported in a {block.name} block')
        if block.name != "variable":
            (local if block.name == "locals" else variables).expressions |= {
                name: each.value for name, each in settings.items()
            }
            declared += list(settings) if block.name == "variables" else []
        elif len(block.labels) != 1:
            raise block.place.error('a variable needs one name, as in variable "name" { ... }')
        elif "default" in settings:
            variables.expressions[block.labels[0]] = settings["default"].value
        elif block.labels[0] not in given:
            raise block.place.error(f'the variable "{block.labels[0]}" has no default, and no value was given')
        declared += block.labels
    for name, value in given.items():
        if name not in declared:
            raise Invalid(f'the job file declares no variable "{name}"{did_you_mean(name, declared)}')
        is_structured = isinstance(value, str) and name in variables and isinstance(variables[name], list | dict)
        variables.known[name] = (
            evaluate(parse_expression(Source.of(f"<var.{name}>", value)), {}) if is_structured else value
        )
    return scope
