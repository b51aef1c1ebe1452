"""What a server or the way to it can refuse. decoder.proto lists the causes of each status."""

import re

import grpc


class Error(Exception):
    """The base of all these. `code` is the name of the gRPC status."""

    code = "UNKNOWN"


class InvalidArgumentError(Error, ValueError):
    """Bad latents or options, as this package or the server finds them."""

    code = "INVALID_ARGUMENT"


class NotFoundError(Error):
    """The server has no such model."""

    code = "NOT_FOUND"


class UnauthenticatedError(Error):
    """The token is missing or wrong."""

    code = "UNAUTHENTICATED"


class ResourceExhaustedError(Error):
    """No replica has room for the stream, or it is past a limit."""

    code = "RESOURCE_EXHAUSTED"


class DeadlineExceededError(Error):
    """The stream was idle for too long, or the server did not answer."""

    code = "DEADLINE_EXCEEDED"


class OutOfRangeError(Error):
    """The frames overflowed the server's precision."""

    code = "OUT_OF_RANGE"


class UnimplementedError(Error):
    """The server does not offer an option."""

    code = "UNIMPLEMENTED"


class UnavailableError(Error):
    """No replica could be reached."""

    code = "UNAVAILABLE"


class FailedPreconditionError(Error):
    """The stream has ended, or the replicas that are left have other weights."""

    code = "FAILED_PRECONDITION"


class CancelledError(Error):
    """The stream was closed or cut."""

    code = "CANCELLED"


class InternalError(Error):
    """The server's device failed, or it broke the protocol."""

    code = "INTERNAL"


def _explain(details: str) -> str:
    """gRPC says why it could not connect only in the text of its message."""
    if "Connection refused" in details or "No such file or directory" in details:
        return (
            "nothing is listening there; correct the address, or start a server with "
            "`vaestream serve --model MODEL --listen HOST:PORT`"
        )
    if re.search("DNS resolution failed|errors resolving", details):
        return f"the name does not resolve; give the server's HOST:PORT ({details})"
    if "failed to connect to all addresses" in details:
        return (
            "no connection could be made; check that it is a vaestream server's port, and that "
            f"both sides or neither use TLS ({details})"
        )
    return details


def from_grpc(error: grpc.RpcError) -> Error:
    code, details = error.code().name, error.details() or ""
    if code == "UNAVAILABLE":
        details = _explain(details)
    for kind in Error.__subclasses__():
        if kind.code == code:
            return kind(details)
    other = Error(details or code)
    other.code = code
    return other


def protocol_error(text: str) -> Error:
    return InternalError(f"the server broke the protocol: {text}")


def from_server(address: str, error: Error) -> Error:
    if not isinstance(error, InvalidArgumentError):  # Any server would have said that.
        error.args = (f"server {address}: {error}",)
    return error


def list_reasons(reasons: dict[str, Error]) -> str:
    return "; ".join(f"server {address}: {reason}" for address, reason in reasons.items())
