"""`serve`: a server for this process alone."""

import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import grpc

from ..errors import FailedPreconditionError, InvalidArgumentError
from ..replicas import File, Metadata, Replica, Replicas
from ._program import environment, find_program
from ._supervisor import Supervisor

# It shares its device and its one client is trusted, so it reserves nothing for a size that may
# never come, and refuses no size that fits.
_DEFAULTS = {"--warm-up": "1x1", "--max-frame": "16384x16384"}


class PrivateServer(Replicas):
    """What `serve` returns. It stands wherever an address does.

    The server ends at `close`, at the end of a `with`, when nothing refers to this object any more,
    or with this process. Until then it is started again whenever it dies, and streams resume on it.
    """

    def __init__(
        self,
        source: Callable[[Path], File],
        device: object = None,
        precision: str | None = None,
        flags: Sequence[object] = (),
    ) -> None:
        """`source` gives the model's source, and may write it into the private folder."""
        if isinstance(flags, str):
            raise InvalidArgumentError(f"flags is a string; give a list, such as {flags.split()}")
        where = None if device is None else str(device)
        given = [*map(str, flags), *(["--precision", precision] if precision else [])]
        given += ["--operators", "cpu"] if where == "cpu" else []
        names = {flag.partition("=")[0] for flag in given}
        if "--listen" in names:
            raise InvalidArgumentError(
                "a private server listens on its own socket; for --listen, run `vaestream serve`"
            )
        given += [f"{name}={value}" for name, value in _DEFAULTS.items() if name not in names]
        program = find_program()
        self._supervisor = Supervisor(environment(where))
        self._close = weakref.finalize(self, self._supervisor.close)
        try:
            super().__init__([self.address])
            model = os.fspath(source(self._supervisor.folder))
            self._supervisor.run([program, "serve", "--model", model, *given])
            if where not in (None, "cpu") and self.models()[0].operator_set == "cpu":
                lines = "\n  ".join(self._supervisor.lines)
                raise FailedPreconditionError(f"the server cannot use {where}:\n  {lines}")
        except BaseException:
            self.close()
            raise

    @property
    def address(self) -> str:
        """`unix:PATH`, for this user's other programs. It stays the same across restarts."""
        return self._supervisor.address

    @property
    def pid(self) -> int:
        """The server's process, which changes when it is started again."""
        return self._supervisor.pid

    def close(self) -> None:
        """Ends the server and removes its files. Streams that are still open fail."""
        self._close()

    def __enter__(self) -> "PrivateServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return self.address

    def _resolve(self) -> list[Replica]:
        # Twice: a server that is dying may still take the first attempt's connection.
        return [Replica(self.address), Replica(self.address, fallback=True)]

    def _dial(self, replica: Replica) -> tuple[grpc.Channel, Metadata]:
        self._supervisor.wait_until_ready()
        return super()._dial(replica)


def serve(
    model: File,
    *,
    device: object = None,
    precision: str | None = None,
    flags: Sequence[object] = (),
) -> PrivateServer:
    """Starts a server on a Unix socket that only this user can reach, and waits until it is ready.

    `model` is what `vaestream serve --model` takes, and `flags` are more of that command's.
    `device` is "cpu", "cuda", "cuda:N" or a torch.device, and a GPU that cannot be used is an
    error. By default the server takes the first GPU if it can, and the CPU if not.
    """
    if not isinstance(model, str | os.PathLike):
        raise InvalidArgumentError(
            f"the model is a {type(model).__name__}; give a path or a Hugging Face name, or pass "
            "a loaded VAE to vaestream.accelerate"
        )
    return PrivateServer(lambda _: model, device, precision, flags)
