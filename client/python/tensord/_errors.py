"""An exception for each status code."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from ._bundle import Bundle


class Error(Exception):
    """The base of all that the daemon or the client library reports."""

    code: ClassVar[str]
    """The name of the gRPC status code."""

    stored_version: int | None = None
    """From a call with `wait_for`: the version that it stored, if only the wait failed."""


class CancelledError(Error):
    """The store was closed, or the daemon gave up the request."""

    code = "CANCELLED"


class UnknownOutcomeError(Error):
    """A change may have been made.

    Either it was written whole and no answer came, or the daemon could not finish it: its disk
    failed, or it stopped during a function with stateful ops. The message then says what was done.

    This is no ConnectionError or TimeoutError, since it is not always safe to try again.
    """

    code = "UNKNOWN"

    bundle: Bundle | None = None
    """From take(): the whole bundle. Its name may be gone, so this may be the only copy."""


class InvalidArgumentError(Error, ValueError):
    code = "INVALID_ARGUMENT"


class DeadlineExceededError(Error, TimeoutError):
    code = "DEADLINE_EXCEEDED"


class NotFoundError(Error, KeyError):
    code = "NOT_FOUND"

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would put the sentence in quotes.


class AlreadyExistsError(Error):
    code = "ALREADY_EXISTS"


class PermissionDeniedError(Error, PermissionError):
    code = "PERMISSION_DENIED"


class ResourceExhaustedError(Error):
    code = "RESOURCE_EXHAUSTED"


class FailedPreconditionError(Error):
    code = "FAILED_PRECONDITION"


class AbortedError(Error):
    code = "ABORTED"


class OutOfRangeError(Error, IndexError):
    code = "OUT_OF_RANGE"


class UnimplementedError(Error, NotImplementedError):
    code = "UNIMPLEMENTED"


class InternalError(Error):
    code = "INTERNAL"


class UnavailableError(Error, ConnectionError):
    code = "UNAVAILABLE"


class DataLossError(Error):
    code = "DATA_LOSS"


class UnauthenticatedError(Error, PermissionError):
    code = "UNAUTHENTICATED"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def error_for(code: str, message: str) -> Error:
    """Makes the exception that the extension module raises for a status code."""
    return _BY_CODE[code](message)
