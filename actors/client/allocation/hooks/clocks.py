"""The moment from which an allocation's `max_run_duration` and `healthy_deadline` count."""

import contextlib
from collections.abc import AsyncIterator

from yurt.actors.client.context import AllocContext
from yurt.runtime.messages import Message


class Begun(Message, frozen=True):
    pass


@contextlib.asynccontextmanager
async def start_clocks(context: AllocContext) -> AsyncIterator[None]:
    context.runner.tell(Begun())
    yield
