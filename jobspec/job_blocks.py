"""From the blocks of a job file to the API's JSON, by the shapes in `schema`."""

from collections.abc import Iterator
from typing import Any, get_args

from yurt.jobspec import dynamic, syntax
from yurt.jobspec.binding import bind
from yurt.jobspec.evaluate import Scope, evaluate_whole
from yurt.jobspec.limits import TooLarge, check_depth, located
from yurt.jobspec.number import is_number
from yurt.jobspec.schema.job import JOB
from yurt.jobspec.schema.shapes import Duration, Field, Shape
from yurt.jobspec.source import Place, Spot
from yurt.jobspec.syntax import Attribute, Block, Body
from yurt.jobspec.values import to_plain
from yurt.model.errors import FieldPath, did_you_mean
from yurt.model.wire.decode import Json
from yurt.runtime.units import MILLISECOND

_Item = tuple[Attribute | Block, Scope]


class JobReader:
    def __init__(self) -> None:
        self.spots: dict[FieldPath, Spot] = {}
        """Where in the file each field was set."""
        self.warnings: dict[Place, str] = {}

    def job(self, block: Block, scope: Scope) -> Json:
        return self._record(block, JOB, scope, ())

    def _record(self, block: Block, shape: Shape, scope: Scope, path: FieldPath) -> Json:
        _check_labels(block, has_label=bool(shape.label))
        self.spots[path] = Spot(block.place, " ".join([block.name, *(f'"{label}"' for label in block.labels)]))
        data = shape.blank() | ({shape.label: block.labels[0]} if shape.label else {})
        items, seen = list(_items(block, shape, scope)), dict[str, Place]()
        for item, inner in _with_lone_tasks_grouped(items) if shape is JOB else items:
            field = shape.in_files[item.name]
            if item.name in seen and not field.gathers:
                raise item.place.error(f'"{item.name}" was already set, at {seen[item.name]}')
            seen[item.name] = item.place
            self.spots.setdefault((*path, field.key), Spot(item.place, item.name))
            if field.is_ignored:
                self.warnings[item.place] = f"{block.name}.{item.name} has no effect"
            if isinstance(item, Block):
                self._add(data, field, item, inner, (*path, field.key))
            elif (value := self._argument(field, item, inner)) is not None:
                data[field.key] = value
        if shape.finish:
            try:
                shape.finish(data)
            except ValueError as error:
                raise located(error, block.place) from None
        return shape.in_order(data)

    def _argument(self, field: Field, item: Attribute, scope: Scope) -> Any:
        value, place = evaluate_whole(item.value, scope), item.value.place
        if value is None and field.takes_null:
            return None
        if field.annotation is not Duration or not is_number(value):
            return bind(value, field.annotation, place, item.name, is_duration=field.annotation is Duration)
        duration_ns = bind(value, int, place, item.name)
        if 0 < duration_ns < MILLISECOND:
            self.warnings[place] = f'{item.name} is {duration_ns} nanoseconds; for seconds, write "{duration_ns}s"'
        return duration_ns

    def _add(self, data: Json, field: Field, block: Block, scope: Scope, path: FieldPath) -> None:
        if field.shape is None:
            _check_labels(block, has_label=False)
            if (annotation := get_args(field.annotation)[1]) is Any:
                free = self._free_form(block.body, scope)
                data[field.key] = {name: value for name, value in free.items() if value is not None}
            else:
                data[field.key] = _typed_map(block.body, annotation, scope)
        elif field.gathers is dict:
            members, name = data.get(field.key) or {}, "".join(block.labels)
            if name in members:
                self.warnings[block.place] = f'the {block.name} "{name}" is defined twice, and the last one counts'
            members[name] = self._record(block, field.shape, scope, (*path, name))
            data[field.key] = members
        elif field.gathers is list:
            data[field.key] = listed = data.get(field.key) or []
            listed.append(self._record(block, field.shape, scope, (*path, len(listed))))
        else:
            data[field.key] = self._record(block, field.shape, scope, path)

    def _free_form(self, body: Body, scope: Scope) -> Json:
        """A block with no schema, such as a driver's config. A block inside it becomes a list of maps, as in Nomad.

        So does an argument written as `name = { ... }`, which was the same thing in HCL 1.
        """
        arguments: Json = {}
        blocks: dict[str, list[Json]] = {}
        for item in body:
            _count(item, scope)
            if isinstance(item, Block):
                inner = self._free_form(item.body, scope)
                for label in reversed(item.labels):
                    inner = {label: [inner]}
                blocks.setdefault(item.name, []).append(inner)
            else:
                value = to_plain(evaluate_whole(item.value, scope))
                arguments[item.name] = [value] if isinstance(item.value, syntax.Mapping) else value
        for item in body:
            if isinstance(item, Attribute) and item.name in blocks:
                self.warnings[item.place] = f'the argument "{item.name}" has no effect, as a block has that name too'
            elif isinstance(item, Block) and item.name == "dynamic":
                self.warnings[item.place] = "a dynamic block is not expanded here; build a list with a for expression"
        return dict(sorted((arguments | blocks).items()))


def _items(block: Block, shape: Shape, scope: Scope) -> Iterator[_Item]:
    """What a block holds, with every name checked and dynamic blocks expanded."""
    for item in block.body:
        if isinstance(item, Block) and item.name == "dynamic":
            _check_labels(item, has_label=True)
            _check_name(Block(item.place, item.labels[0], [], []), block, shape)
            for made in dynamic.expand(item, scope):
                _count(item, scope)
                yield made
        else:
            _check_name(item, block, shape)
            _count(item, scope)
            yield item, scope


def _count(item: Attribute | Block, scope: Scope) -> None:
    try:
        if isinstance(item, Block):
            scope.budget.block()
            check_depth(len(item.labels))
    except TooLarge as error:
        raise located(error, item.place) from None


def _check_name(item: Attribute | Block, owner: Block, shape: Shape) -> None:
    what = "argument" if isinstance(item, Attribute) else "block"
    if (field := shape.in_files.get(item.name)) is None:
        hint = did_you_mean(item.name, [*shape.in_files, "dynamic"])
        raise item.place.error(f'{owner.name} has no {what} "{item.name}"{hint}')
    if what == "argument" and not field.is_argument:
        raise item.place.error(f'"{item.name}" is a block, so it is written without "="')
    if what == "block" and not field.is_block:
        raise item.place.error(f'"{item.name}" is an argument, so it is written as {item.name} = ...')


def _check_labels(block: Block, *, has_label: bool) -> None:
    if len(block.labels) != has_label:
        example = f'{block.name} "name" {{ ... }}' if has_label else f"{block.name} {{ ... }}"
        raise block.place.error(f"this block is written as {example}")


def _with_lone_tasks_grouped(items: list[_Item]) -> list[_Item]:
    """A task outside any group gets one of its own name, ahead of the other groups."""
    groups: list[_Item] = []
    for item, scope in items:
        if isinstance(item, Block) and item.name == "task":
            _check_labels(item, has_label=True)
            groups.append((Block(item.place, "group", item.labels, [item]), scope))
    return groups + [each for each in items if each[0].name != "task"]


def _typed_map(body: Body, annotation: Any, scope: Scope) -> Json:
    """A block whose names are the user's own, such as `env`."""
    data: Json = {}
    for item in body:
        if isinstance(item, Block):
            raise item.place.error(f"a block does not belong here; write {item.name} = ...")
        data[item.name] = bind(evaluate_whole(item.value, scope), annotation, item.value.place, item.name)
    return dict(sorted(data.items()))
