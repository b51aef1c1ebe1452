import subprocess
from contextlib import ExitStack, closing

import pytest

from replica import Replica


@pytest.fixture
def serve(tmp_path):
    """Starts replicas, which are killed when the test ends."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            closing(Replica(tmp_path, *flags, **options))
        )


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """A replica with no flags, which tests share, and take unbroken runs from."""
    with closing(Replica(tmp_path_factory.mktemp("plain"))) as replica:
        yield replica


@pytest.fixture
def unshare():
    """The start of a command that makes namespaces."""
    command = ["unshare", "--map-root-user"]
    if subprocess.run([*command, "--mount", "--pid", "--fork", "true"]).returncode != 0:
        pytest.skip("this kernel does not let a user make namespaces")
    return command
