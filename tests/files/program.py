"""The program under test, and what its inputs and outputs are compared with."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BINARY = Path("vaestream").absolute()
DEMO = Path("tests/demo").absolute()
ON_THE_CPU = ("--model", str(DEMO / "model"), "--operators", "cpu")


def noise(
    seed: int, latents: int = 2, height: int = 2, width: int = 3, batch: int = 1
) -> NDArray[np.float32]:
    """Normalized latents, [B, C, T, H, W]."""
    shape = (batch, 16, latents, height, width)
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_rounded(levels: NDArray[np.uint8], frames: NDArray[np.float32]) -> None:
    """`levels` are the nearest 8-bit ones to `frames`, give or take fp32's own error."""
    assert levels.shape == frames.shape
    assert np.abs(levels - (frames / 2 + 0.5) * 255).max() < 0.51


def names_in(folder: str) -> set[str]:
    """Of its files, at any depth."""
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}
