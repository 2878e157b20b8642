"""Waiting for the allocations that this one replaces or preempts (S2)."""

import contextlib
from collections.abc import AsyncIterator

from yurt.actors.client.allocation.hooks.running import ask_server
from yurt.actors.client.context import AllocContext
from yurt.actors.rpc.link import AwaitTurn
from yurt.runtime.messages import Ask


class IsHere(Ask[bool], frozen=True):
    alloc_id: str


class AwaitRoom(Ask[None], frozen=True):
    """Answered when nothing runs on the node whose room this allocation was given."""

    alloc_id: str


@contextlib.asynccontextmanager
async def await_previous(context: AllocContext) -> AsyncIterator[None]:
    """One that is to stop waits too, or its own successor could start too soon."""
    alloc = context.alloc
    if not alloc.has_begun:
        if alloc.previous_allocation and not await context.node_actor.call(IsHere(alloc.previous_allocation)):
            await ask_server(context, AwaitTurn(alloc.node_id, alloc.id))
        await context.node_actor.call(AwaitRoom(alloc.id))
    yield
