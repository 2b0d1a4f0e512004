"""An exception for each status code."""

from typing import ClassVar


class Error(Exception):
    """The base of all that the daemon or the client library reports."""

    code: ClassVar[str]
    """The name of the gRPC status code."""


class CancelledError(Error):
    """The store was closed, or the daemon gave up the request."""

    code = "CANCELLED"


class UnknownOutcomeError(Error):
    """A change was written whole and no answer came. It may have been made, but never in part.

    This is no ConnectionError or TimeoutError, since it is not always safe to try again.
    """

    code = "UNKNOWN"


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
    """The extension module calls this."""
    return _BY_CODE[code](message)
