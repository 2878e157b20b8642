"""Functions on lists, sets and maps."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from yurt.jobspec.functions.text import characters, strrev
from yurt.jobspec.limits import Budget, TooLarge, check_items
from yurt.jobspec.number import Number, rounded
from yurt.jobspec.values import (
    List,
    Map,
    Set,
    Unsuitable,
    alike,
    as_integer,
    as_text,
    convert,
    describe,
    identity,
    pairs,
    set_of,
    type_of,
)

MAX_RANGE = 1024


def _ordered(items: list[Any]) -> list[Any]:
    if isinstance(items, Set):
        raise ValueError("a set has no order; sort it first")
    return items


def _length(collection: object) -> int:
    if not isinstance(collection, str | list | dict):
        raise Unsuitable("given a list, a map or a string", collection)
    return len(characters(collection) if isinstance(collection, str) else collection)


def _element(items: list[Any], position: int) -> Any:
    """It wraps around."""
    if position < 0 or not items:
        raise ValueError("the list cannot be empty, nor the position negative")
    return _ordered(items)[position % len(items)]


def _index(collection: object, key: object) -> Any:
    """`collection[key]`, as in Nomad. Its documentation describes a search, which it does not do."""
    if isinstance(collection, dict) and isinstance(key, str) and key in collection:
        return collection[key]
    if isinstance(collection, list) and not isinstance(key, str) and 0 <= as_integer(key) < len(collection):
        return _ordered(collection)[as_integer(key)]
    raise ValueError(f"{describe(collection)} has no item at {describe(key)}")


def _lookup(mapping: dict[str, Any], key: str, default: object) -> Any:
    if key in mapping:
        return mapping[key]
    sample = next(iter(mapping.values()), None) if isinstance(mapping, Map) else None
    return default if isinstance(sample, list | dict) else convert(default, type_of(sample))


def _contains(items: list[Any], value: object) -> bool:
    return identity(value) in map(identity, items)


def _slice(items: list[Any], start: int, end: int) -> list[Any]:
    if not 0 <= start <= end <= len(items):
        raise ValueError(f"{start} to {end} is not within a list of {len(items)}")
    return type(items)(_ordered(items)[start:end])


def _chunklist(items: list[Any], size: int) -> List:
    if size < 0:
        raise ValueError("the size cannot be negative")
    items, size = alike(items), size or len(items) or 1
    return List(List(items[start : start + size]) for start in range(0, len(items), size))


def _coalesce(*values: Any) -> Any:
    for value in alike(values):
        if value is not None:
            return value
    raise ValueError("every argument is null")


def _coalescelist(*lists: Any) -> Any:
    for items in lists:
        if items is not None and not isinstance(items, list):
            raise Unsuitable("given lists", items)
        if items:
            return _ordered(items)
    raise ValueError("every list is empty")


def _compact(items: list[Any]) -> List:
    return List(as_text(item) for item in items if item not in (None, ""))


def _concat(first: list[Any], *others: list[Any]) -> list[Any]:
    lists = (first, *others)
    items = [item for each in lists for item in _ordered(each)]
    if all(isinstance(each, List) for each in lists):
        with contextlib.suppress(ValueError):
            return alike(items)
    return items


def _distinct(items: list[Any]) -> List:
    return List({identity(item): item for item in alike(items)}.values())


def _flatten(items: list[Any]) -> list[Any]:
    def leaves(value: Any) -> Iterator[Any]:
        yield from (leaf for item in value for leaf in leaves(item)) if isinstance(value, list) else [value]

    return list(leaves(items))


def _reverse(sequence: object) -> Any:
    if isinstance(sequence, list):
        return List(sequence[::-1]) if isinstance(sequence, List | Set) else sequence[::-1]
    return strrev(as_text(sequence))


def _sort(items: list[str]) -> List:
    return List(sorted(items))


def _range(first: Number, *others: Number) -> List:
    if len(others) > 2:
        raise ValueError("it takes an end; a start and an end; or a start, an end and a step")
    start, end, *steps = (rounded(Fraction(each)) for each in ((first, *others) if others else (0, first)))
    step = steps[0] if steps else 1 if start <= end else -1
    if not step or (end - start) * step < 0:
        raise ValueError("the step must lead from the start towards the end")
    numbers, number = List(), start
    while number < end if step > 0 else number > end:
        if len(numbers) == MAX_RANGE:
            raise TooLarge(f"the list would have more than the limit of {MAX_RANGE} numbers")
        numbers.append(number)
        number = rounded(number + step)
    return numbers


def _keys(mapping: dict[str, Any]) -> list[Any]:
    return List(sorted(mapping)) if isinstance(mapping, Map) else sorted(mapping)


def _values(mapping: dict[str, Any]) -> list[Any]:
    values = [value for _, value in pairs(mapping)]
    return List(values) if isinstance(mapping, Map) else values


def _merge(*mappings: Any) -> dict[str, Any]:
    given = [each for each in mappings if each is not None]
    for each in given:
        if not isinstance(each, dict):
            raise Unsuitable("given maps", each)
    merged = {key: value for each in given for key, value in each.items()}
    is_map = all(isinstance(each, Map) for each in given) and len({type_of(each) for each in given if each}) == 1
    return Map(merged) if is_map else merged


def _zipmap(keys: list[str], values: list[Any]) -> dict[str, Any]:
    if len(keys) != len(values):
        raise ValueError(f"there are {len(keys)} keys and {len(values)} values")
    return (Map if isinstance(values, List) else dict)(zip(keys, _ordered(values), strict=True))


def _setunion(first: list[Any], *others: list[Any]) -> Set:
    return set_of(itertools.chain(first, *others))


def _setintersection(first: list[Any], *others: list[Any]) -> Set:
    first, *rest = alike(map(set_of, (first, *others)))
    shared = set(map(identity, first)).intersection(*(map(identity, each) for each in rest))
    return Set(item for item in first if identity(item) in shared)


def _setproduct(first: list[Any], second: list[Any], *others: list[Any], budget: Budget) -> list[Any]:
    """A list if every argument has an order, and otherwise a set."""
    factors = (first, second, *others)
    check_items(math.prod(map(len, factors)) * len(factors))
    product = [list(each) for each in itertools.product(*map(alike, factors))]
    if not any(isinstance(each, Set) for each in factors):
        return List(product)
    budget.weigh(product)  # sorting walks it
    return set_of(product)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "chunklist": _chunklist, "coalesce": _coalesce, "coalescelist": _coalescelist, "compact": _compact,
    "concat": _concat, "contains": _contains, "distinct": _distinct, "element": _element, "flatten": _flatten,
    "index": _index, "keys": _keys, "length": _length, "lookup": _lookup, "merge": _merge, "range": _range,
    "reverse": _reverse, "setintersection": _setintersection, "setproduct": _setproduct, "setunion": _setunion,
    "slice": _slice, "sort": _sort, "values": _values, "zipmap": _zipmap,
}  # fmt: skip
