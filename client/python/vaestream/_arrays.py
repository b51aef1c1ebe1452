"""Latents from numpy or torch to bytes, and frames from bytes to numpy."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _messages as wire
from .errors import InvalidArgumentError, protocol_error

Latents = Any  # A numpy array or a torch tensor. Naming torch's type would need torch.

_LARGEST_VALUE = 1000  # Of Chunk.data, in decoder.proto.
_LAYOUTS = {"cthw": (1, 0, 2, 3), "tchw": (0, 1, 2, 3)}
_FLOATS: dict[int, str] = {wire.PIXEL_FORMAT_FLOAT16: "<f2", wire.PIXEL_FORMAT_FLOAT32: "<f4"}


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame. `data` is the caller's to keep and to write to."""

    index: int  # Within the clip.
    clip: int  # How many resets came before it.
    data: NDArray[Any]


def axes_of(layout: str) -> tuple[int, ...]:
    """Where the layout has T, C, H and W."""
    if layout not in _LAYOUTS:
        raise InvalidArgumentError(f"layout is {layout!r}; use 'cthw' or 'tchw'")
    return _LAYOUTS[layout]


def shape_of(latents: Latents) -> list[int]:
    """numpy would try to convert the tensors of a list, and take a path or a dict for a scalar."""
    if hasattr(latents, "shape"):
        return list(latents.shape)
    if not isinstance(latents, list | tuple):
        raise InvalidArgumentError(
            f"latents are a {type(latents).__name__}; give a numpy array or a torch tensor"
        )
    shapes = [shape_of(item) for item in latents]
    if any(shape != shapes[0] for shape in shapes):
        raise InvalidArgumentError(f"the clips have the shapes {shapes}; decode each by itself")
    return [len(shapes), *(shapes[0] if shapes else [])]


def _on_host(latents: Latents) -> tuple[NDArray[Any], wire.DataType]:
    torch = sys.modules.get("torch")
    if torch and isinstance(latents, torch.Tensor):
        latents = latents.detach().cpu()
        if latents.dtype == torch.bfloat16:  # numpy has no such type.
            return latents.view(torch.int16).numpy(), wire.DATA_TYPE_BFLOAT16
        if latents.is_floating_point() and latents.dtype != torch.float16:
            latents = latents.float()
    array = np.asarray(latents)
    if array.dtype.name == "bfloat16":  # From ml_dtypes, as JAX gives it.
        return array.view(np.int16), wire.DATA_TYPE_BFLOAT16
    if array.dtype.kind != "f":
        raise InvalidArgumentError(f"latents are {array.dtype}; they must be floating-point")
    if array.dtype.itemsize == 2:
        return array.astype("<f2", copy=False), wire.DATA_TYPE_FLOAT16
    return array.astype("<f4", copy=False), wire.DATA_TYPE_FLOAT32


def _check_values(latents: NDArray[Any], dtype: wire.DataType) -> None:
    """Refuses here what a server would, since a server's refusal ends the session."""
    # Without its sign, a float's bits are in the order of its magnitude, with NaN above the rest.
    bits = latents.view(f"<u{latents.itemsize}")
    magnitudes = bits & (np.iinfo(bits.dtype).max >> 1)
    limit = np.array(_LARGEST_VALUE, "<f2" if dtype == wire.DATA_TYPE_FLOAT16 else "<f4")
    shift = 16 if dtype == wire.DATA_TYPE_BFLOAT16 else 0  # It is the upper half of a float32.
    most = int(limit.view(f"<u{limit.itemsize}")) >> shift
    if magnitudes.max(initial=0) <= most:
        return
    place = np.unravel_index(np.argmax(magnitudes > most), bits.shape)
    value = float(np.array(int(bits[place]) << shift, f"<u{limit.itemsize}").view(limit.dtype))
    raise InvalidArgumentError(
        f"latent {place[0]} of this block holds {value:g} in channel {place[1]}, row {place[2]}, "
        f"column {place[3]}; values must be finite and at most {_LARGEST_VALUE} in magnitude, so "
        "check the generator. None of the block was sent"
    )


def split_latents(
    latents: Latents, layout: str, shape: tuple[int, int, int]
) -> tuple[wire.DataType, list[bytes]]:
    """The data type, and a copy of each latent's bytes."""
    array, dtype = _on_host(latents)
    given = list(array.shape)
    if array.ndim == 5 and len(array) == 1:
        array = array[0]
    if array.ndim == 4:
        array = array.transpose(axes_of(layout))
        if array.shape[1:] == shape and len(array):
            _check_values(array, dtype)
            # In numpy 2.2, `tobytes` alone is four times slower on a strided array.
            return dtype, [np.ascontiguousarray(latent).tobytes() for latent in array]
    sizes = dict(zip("tchw", ("T", *shape), strict=True))
    raise InvalidArgumentError(
        f"latents have the shape {given}, and layout={layout!r} needs "
        f"[{', '.join(str(sizes[axis]) for axis in layout)}], with T at least 1 "
        "and perhaps a batch axis of 1 in front"
    )


class Assembler:
    """Joins the parts of one call's frames."""

    def __init__(self, opened: wire.Opened) -> None:
        height, width = opened.frame_height, opened.frame_width
        self._most_bytes = opened.frame_bytes
        self._dtype = _FLOATS.get(opened.format, "u1")
        self._shape: tuple[int, ...] = (height, width, 3)
        if opened.format == wire.PIXEL_FORMAT_YUV420P:
            self._shape = (height * 3 // 2, width)
        elif opened.format == wire.PIXEL_FORMAT_JPEG:
            self._shape = (-1,)
        self._size_varies = opened.format == wire.PIXEL_FORMAT_JPEG
        self._bytes = np.empty(0, np.uint8)
        self._frame: int | None = None  # The one that is due. A call may begin in mid-clip.
        self._filled = 0

    def end_clip(self) -> None:
        if self._filled:
            raise protocol_error(f"it ended within frame {self._frame}")
        self._frame = 0

    def add(self, part: wire.FramePart) -> NDArray[Any] | None:
        """The frame, if this part completes it."""
        if self._frame is None:
            self._frame = part.frame
        if (part.frame, part.offset) != (self._frame, self._filled):
            raise protocol_error(
                f"it sent frame {part.frame} at offset {part.offset} in place of frame "
                f"{self._frame} at offset {self._filled}"
            )
        if not self._filled:
            size = part.frame_bytes if self._size_varies else self._most_bytes
            if not 0 < size <= self._most_bytes:
                raise protocol_error(
                    f"frame {part.frame} is to have {size} bytes, and Opened allows from 1 to "
                    f"{self._most_bytes}"
                )
            self._bytes = np.empty(size, np.uint8)
        data = part.data  # Each reading of the field is a copy.
        end = self._filled + len(data)
        if end > len(self._bytes):
            raise protocol_error(
                f"frame {part.frame} has {end} bytes, and it announced {len(self._bytes)}"
            )
        self._bytes[self._filled : end] = np.frombuffer(data, np.uint8)
        self._filled = end % len(self._bytes)
        if end < len(self._bytes):
            return None
        self._frame += 1
        return self._bytes.view(self._dtype).reshape(self._shape)
