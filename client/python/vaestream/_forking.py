"""Keeps a child of os.fork from hanging in gRPC, whose threads the child does not inherit."""

import math
import os
import time
import weakref

import grpc

from .errors import FailedPreconditionError

_WIND_DOWN_SECONDS = 1  # gRPC stops its threads in the background, after its last channel is freed.

_channels: "weakref.WeakSet[grpc.Channel]" = weakref.WeakSet()
_last_freed = -math.inf
_grpc_is_lost = False


def track(channel: grpc.Channel) -> grpc.Channel:
    _channels.add(channel)
    weakref.finalize(channel, _note_freed)
    return channel


def check_can_connect() -> None:
    if _grpc_is_lost:
        raise forked_error("while its parent was using gRPC")


def forked_error(when: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"this process was forked {when}, and a connection does not survive a fork; fork before "
        "the first connection, or start the process with multiprocessing's 'spawn' method"
    )


def _note_freed() -> None:
    global _last_freed
    _last_freed = time.monotonic()


def _after_fork() -> None:
    global _grpc_is_lost
    _grpc_is_lost |= bool(_channels) or time.monotonic() - _last_freed < _WIND_DOWN_SECONDS


if os.name == "posix":
    os.register_at_fork(after_in_child=_after_fork)
