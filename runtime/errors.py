"""The ways in which an ask can fail."""


class YurtError(Exception):
    """An expected failure. Raised by an actor, it goes to whoever asked, and the actor carries on."""


class Unavailable(YurtError):
    """Nothing is wrong with the request, but it cannot be served now."""


class Stopped(Unavailable):
    """The actor, or its whole cluster, has stopped."""


class Crashed(Unavailable):
    """The actor hit a bug before it answered. The bug is the `__cause__`."""


class Overloaded(Unavailable):
    """A bounded queue is full, and the request was dropped."""


class Unsupported(YurtError):
    """Whoever was asked does not know the request."""


class CalledOff(YurtError):
    """The asker no longer needs the answer."""
