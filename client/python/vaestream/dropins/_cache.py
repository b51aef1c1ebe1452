"""What stands for a decoder's causal cache when the decoder is a server."""

from collections import deque
from collections.abc import Callable

import torch

from ..errors import FailedPreconditionError, InvalidArgumentError
from ..stream import Stream
from ._remote import Remote, to_clip


def check_frames_do_not_lag(remote: Remote) -> None:
    model = remote.model
    if model.lookahead_latents:
        raise FailedPreconditionError(
            "a cached decode returns each block's frames at once, and those of the server's "
            f"{model.name} lag by {model.lookahead_latents} latents; decode the whole clip "
            "without the cache, or send the blocks to a vaestream.Stream"
        )


class Cache:
    """A place in a clip: its start, or the end of the block that `extend` decoded.

    Like the tensors of a local cache, it never changes and can be continued any number of times.
    The first continuation takes over its session. Any other, as after an error, rebuilds one.
    """

    def __init__(
        self, remote: Remote, stream: Stream | None = None, fork: Callable[[], Stream] | None = None
    ) -> None:
        self._remote = remote
        self._fork = fork
        self._unused = deque([stream] if stream else [])  # Only one thread can pop it.

    def __deepcopy__(self, _: object) -> "Cache":
        return Cache(self._remote, fork=self._fork)

    def to(self, *_: object, **__: object) -> "Cache":
        """Pipelines move a cache's tensors between devices."""
        return self

    @torch.compiler.disable
    def extend(self, z: torch.Tensor) -> tuple[torch.Tensor, "Cache"]:
        """Raw [1, C, T, H, W] to float32 [1, 3, frames, height, width], and the place after it."""
        self._check(z)
        stream = self._take_unused()
        if not stream:
            stream = self._fork() if self._fork else self._remote.open((z.shape[1], *z.shape[3:]))
        try:
            stream.send(z)
        except InvalidArgumentError:
            if self._fork:  # A refused block leaves it as it was. A clip's start has no size yet.
                self._unused.append(stream)
            else:
                stream.close()
            raise
        try:
            frames = [frame.data for frame in stream.frames()]
        except BaseException:
            stream.close()
            raise
        return to_clip(frames, z.device), Cache(self._remote, stream, stream._prepare_fork())

    def close(self) -> None:
        """Frees the server's session now, as dropping the last reference would."""
        if stream := self._take_unused():
            stream.close()

    def _take_unused(self) -> Stream | None:
        try:
            return self._unused.pop()
        except IndexError:
            return None

    def _check(self, z: torch.Tensor) -> None:
        check_frames_do_not_lag(self._remote)
        if z.ndim != 5 or len(z) != 1:
            raise InvalidArgumentError(
                f"latents have the shape {list(z.shape)}; a cached decode needs five axes and a "
                "batch of 1, so give each clip a cache of its own"
            )
        self._remote.check_channels(z.shape[1], "the block has")
