"""The API server's refusals, as exceptions."""

from http import HTTPStatus
from typing import Any

import msgspec

_MAX_PLAIN_MESSAGE_BYTES = 500
_REASON_BY_STATUS = {status.value: status.phrase.replace(" ", "") for status in HTTPStatus}


class ApiError(Exception):
    """The server answered, and the answer was no."""

    def __init__(
        self,
        status: int,
        reason: str = "",
        message: str = "",
        details: dict[str, Any] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.details = details or {}
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.message or 'the API server gave no cause'} ({self.status} {self.reason})"


class ForbiddenError(ApiError):
    """Refused by RBAC, a quota or admission."""


class NotFoundError(ApiError):
    """No such object, namespace or resource type."""


class AlreadyExistsError(ApiError):
    """The name is taken, perhaps by our own earlier attempt."""


class ConflictError(ApiError):
    """A precondition on resourceVersion or UID did not hold."""


class GoneError(ApiError):
    """The resourceVersion or continue token has expired."""


class InvalidError(ApiError):
    """The object failed validation."""


_ERROR_BY_STATUS = {403: ForbiddenError, 404: NotFoundError, 409: ConflictError, 410: GoneError, 422: InvalidError}


class _Status(msgspec.Struct):
    message: str = ""
    code: int = 0
    reason: str = ""
    details: dict[str, Any] | None = None


def error_from_reply(status: int | None, body: bytes, retry_after: float | None = None) -> ApiError:
    """Return the error for a reply's body. Inside a watch there is no HTTP status, and the body's own code counts."""
    try:
        reply = msgspec.json.decode(body, type=_Status)
    except ValueError:
        # Proxies, and the server's own flow control, answer in plain text.
        reply = _Status(" ".join(body[:_MAX_PLAIN_MESSAGE_BYTES].decode(errors="replace").split()))
    status = status or reply.code or 500
    reason = reply.reason or _REASON_BY_STATUS.get(status, "Unknown")
    error_type = AlreadyExistsError if reason == "AlreadyExists" else _ERROR_BY_STATUS.get(status, ApiError)
    return error_type(status, reason, reply.message, reply.details, retry_after)
