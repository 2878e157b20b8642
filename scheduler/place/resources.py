"""The resources and ports that are free on each node, as a plan takes them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import sub

import numpy as np
from numpy.typing import NDArray

from yurt.model.allocation import Allocation, AssignedPort
from yurt.model.job.blocks import Port
from yurt.model.job.spec import Size
from yurt.model.node import Node
from yurt.runtime.entropy import Entropy
from yurt.scheduler.place.feasibility import Feasibility, Mask, by_row
from yurt.state.fleet import Fleet

DIMENSIONS = ("cpu", "memory", "disk")
NO_PORTS_LEFT = "network: dynamic port selection failed"
NO_CORES_LEFT = "cores"


class Estates:
    """The room of allocations that are leaving, less what one plan has already promised to their heirs."""

    def __init__(self) -> None:
        self._left: dict[str, Size] = {}

    def worth(self, leaving: Sequence[Allocation]) -> Size:
        return Size(*map(sum, zip((0, 0, 0), *(self._left.get(each.id, each.size) for each in leaving), strict=True)))

    def draw(self, size: Size, leaving: Sequence[Allocation]) -> Size:
        """Returns what is still needed when they have given all that they can."""
        for alloc in leaving:
            has = self._left.get(alloc.id, alloc.size)
            self._left[alloc.id], size = _less(has, size), _less(size, has)
        return size


def _less(size: Size, other: Size) -> Size:
    return Size(*(max(mine - theirs, 0) for mine, theirs in zip(size, other, strict=True)))


def _collision(port: Port) -> str:
    return f"network: reserved port collision {port.label}={port.static}"


class Room:
    """Wherever a method takes `leaving`, the room of those allocations counts as free."""

    def __init__(self, fleet: Fleet, feasibility: Feasibility) -> None:
        self._fleet, self._feasibility = fleet, feasibility
        self._taken_ports: dict[int | str, Counter[int]] = defaultdict(Counter)  # by row, and by address
        self._taken_cores: dict[int, set[int]] = defaultdict(set)
        self._estates = Estates()

    @cached_property
    def capacity(self) -> NDArray[np.int64]:
        """One line for each dimension, one column for each node."""
        return np.array(self._fleet.capacity, dtype=np.int64)

    @cached_property
    def free(self) -> NDArray[np.int64]:
        return self.capacity - np.array(self._fleet.used, dtype=np.int64)

    @cached_property
    def _free_lines(self) -> list[memoryview]:
        return [by_row(line) for line in self.free]

    def node(self, row: int) -> Node:
        node = self._fleet.nodes[row]
        assert node
        return node

    def requirements(self, size: Size, ports: Sequence[Port]) -> Iterator[tuple[str, Mask]]:
        """For all nodes at once, what `shortage` finds for one."""
        for port in ports:
            if port.static:
                held = [
                    bool(node and self._holders(row, node, port.static)) for row, node in enumerate(self._fleet.nodes)
                ]
                yield _collision(port), ~(np.array(held, dtype=np.bool_) | self._feasibility.reserving(port.static))
        for name, free, needed in zip(DIMENSIONS, self.free, size, strict=True):
            yield name, free >= needed

    def shortage(self, row: int, size: Size, ports: Sequence[Port], leaving: Sequence[Allocation] = ()) -> str | None:
        """What the node lacks, if anything."""
        for port in ports:
            if port.static and not self._is_free(row, port.static, leaving):
                return _collision(port)
        cpu, memory_mb, disk_mb = self.left_after(row, size, leaving)
        return "cpu" if cpu < 0 else "memory" if memory_mb < 0 else "disk" if disk_mb < 0 else None

    def left_after(self, row: int, size: Size, leaving: Sequence[Allocation] = ()) -> tuple[int, int, int]:
        free_cpu, free_memory_mb, free_disk_mb = self._free_lines
        cpu, memory_mb, disk_mb = map(sub, size, self._estates.worth(leaving)) if leaving else size
        return free_cpu[row] - cpu, free_memory_mb[row] - memory_mb, free_disk_mb[row] - disk_mb

    def take(self, row: int, size: Size, leaving: Sequence[Allocation] = ()) -> None:
        """Those who leave hold their room until they end, so only what exceeds it is taken, and nothing is freed."""
        free_cpu, free_memory_mb, free_disk_mb = self._free_lines
        cpu, memory_mb, disk_mb = self._estates.draw(size, leaving) if leaving else size
        free_cpu[row] -= cpu
        free_memory_mb[row] -= memory_mb
        free_disk_mb[row] -= disk_mb

    def find_cores(self, row: int, count: int, others: Iterable[Allocation]) -> tuple[int, ...]:
        """As many as are free, up to `count`, while `others` keep theirs."""
        held = self._taken_cores[row].union(*(each.cores for each in others if not each.has_ended))
        return tuple(core for core in range(self.node(row).cores) if core not in held)[:count]

    def take_cores(self, row: int, cores: tuple[int, ...]) -> None:
        self._taken_cores[row].update(cores)

    def take_ports(
        self, row: int, ports: Sequence[Port], leaving: Sequence[Allocation], entropy: Entropy
    ) -> tuple[AssignedPort, ...] | None:
        """None if the node has too few dynamic ports left."""
        node, numbers = self.node(row), [port.static for port in ports]
        for position, port in enumerate(ports):
            if not port.static:
                numbers[position] = self._pick_port(row, node, numbers, entropy) or self._inherit_port(
                    row, numbers, leaving
                )
        if not all(numbers):
            return None
        self._taken_ports[row].update(numbers)
        self._taken_ports[node.address].update(numbers)
        return tuple(
            AssignedPort(
                label=port.label,
                value=number,
                to=number if port.to == -1 else port.to,
                host_ip=node.address_on(port.host_network) or node.address,
            )
            for port, number in zip(ports, numbers, strict=True)
        )

    def _pick_port(self, row: int, node: Node, chosen: list[int], entropy: Entropy) -> int:
        """Nodes on one machine share its ports, so one that none of them uses is preferred."""
        span = range(node.min_dynamic_port, node.max_dynamic_port + 1)
        start, fallback = entropy.below(len(span)), 0
        held, taken = self._fleet.ports_at(node.address), self._taken_ports[node.address]
        crowded = len(held) + len(taken) >= len(span)
        for step in range(len(span)):
            number = span[(start + step) % len(span)]
            if number not in chosen and self._is_free(row, number, ()):
                if crowded or (number not in held and number not in taken):
                    return number
                fallback = number
        return fallback

    def _inherit_port(self, row: int, chosen: list[int], leaving: Sequence[Allocation]) -> int:
        node, held = self.node(row), (port.value for alloc in leaving for port in alloc.ports)
        dynamic = (each for each in held if node.min_dynamic_port <= each <= node.max_dynamic_port)
        return next((each for each in dynamic if each not in chosen and self._is_free(row, each, leaving)), 0)

    def _is_free(self, row: int, number: int, leaving: Sequence[Allocation]) -> bool:
        node = self.node(row)
        given_up = sum(port.value == number for alloc in leaving for port in alloc.ports)
        return number not in node.reserved_ports and self._holders(row, node, number) <= given_up

    def _holders(self, row: int, node: Node, number: int) -> int:
        return self._fleet.ports_on(node.id).get(number, 0) + (
            self._taken_ports[row][number] if row in self._taken_ports else 0
        )
