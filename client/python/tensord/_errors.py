"""One exception class for each status."""


class Error(RuntimeError):
    """The base of tensord's errors. `status` is tensorctl's exit code for the same failure."""

    status = 1


class FailedError(Error):
    """The work itself failed, or was cancelled."""

    status = 1


class InvalidError(Error, ValueError):
    """Bad arguments, shapes, dtypes or files."""

    status = 2


class NotFoundError(Error, LookupError):
    """No such worker, function, reference, context or gradient."""

    status = 3


class UnreachableError(Error, ConnectionError):
    """A worker could not be reached, or was lost."""

    status = 4


class TimedOutError(Error, TimeoutError):
    """A deadline passed."""

    status = 5


class DeniedError(Error, PermissionError):
    """A certificate was refused, or its role does not allow the request."""

    status = 6


class LimitError(Error):
    """The request is over a limit."""

    status = 7


class UnsupportedError(Error):
    """The worker or the library cannot do this."""

    status = 8


_CLASSES = {kind.status: kind for kind in Error.__subclasses__()}


def error_for(status: int, message: bytes) -> Error:
    return _CLASSES.get(status, FailedError)(message.decode(errors="replace"))
