"""This build offers all that the release did. It may offer more."""

from pathlib import Path

import pytest

import interface


@pytest.mark.parametrize("lister", interface.LISTS)
def test_nothing_released_is_gone_or_changed(lister):
    released = set(interface.released_file(lister).read_text().splitlines())
    assert released
    gone = released - set(lister(Path("vaestream").absolute()))
    assert not gone, "no longer true:\n" + "\n".join(sorted(gone))
