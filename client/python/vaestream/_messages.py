"""proto/vaestream/v1/decoder.proto, which documents these. A test holds the two equal."""

from dataclasses import dataclass, field
from enum import IntEnum

DECODE = "/vaestream.v1.Decoder/Decode"
LIST_MODELS = "/vaestream.v1.Decoder/ListModels"

LatentSpace = IntEnum("LatentSpace", "NORMALIZED RAW")
PixelFormat = IntEnum("PixelFormat", "RGB8 FLOAT16 FLOAT32 YUV420P JPEG")
DataType = IntEnum("DataType", "FLOAT32 FLOAT16 BFLOAT16")
Layout = IntEnum("Layout", "CTHW TCHW")

_EMPTY = memoryview(b"")


@dataclass(frozen=True)
class Model:
    """A model as a server describes it."""

    name: str = ""
    architecture: str = ""
    weights_digest: str = ""
    operator_set: str = ""
    precision: str = ""
    latent_channels: int = 0
    spatial_stride: int = 0
    temporal_stride: int = 0
    history_latents: int = 0


@dataclass(frozen=True)
class Open:
    model: str = ""
    channels: int = 0
    height: int = 0
    width: int = 0
    space: int = 0
    format: int = 0
    frames_per_second: float = 0
    first_latent: int = 0
    first_wanted_latent: int = 0
    jpeg_quality: int = 0


@dataclass(frozen=True)
class Chunk:
    first_latent: int = 0
    latents: int = 0
    dtype: int = 0
    layout: int = 0
    data: memoryview = _EMPTY


@dataclass(frozen=True)
class Reset:
    pass


@dataclass(frozen=True)
class DecodeRequest:
    open: Open | None = None
    chunk: Chunk | None = None
    reset: Reset | None = None


@dataclass(frozen=True)
class Opened:
    """A server's answer to a new stream."""

    session_id: str = ""
    model: Model = field(default_factory=Model)
    frame_height: int = 0
    frame_width: int = 0
    format: int = 0
    frame_bytes: int = 0


@dataclass(frozen=True)
class FramePart:
    frame: int = 0
    offset: int = 0
    data: memoryview = _EMPTY
    frame_bytes: int = 0


@dataclass(frozen=True)
class ChunkDone:
    first_latent: int = 0
    latents: int = 0
    queue_ms: float = 0
    decode_ms: float = 0


@dataclass(frozen=True)
class ResetDone:
    pass


@dataclass(frozen=True)
class Draining:
    pass


@dataclass(frozen=True)
class Ending:
    pass


@dataclass(frozen=True)
class DecodeResponse:
    opened: Opened | None = None
    frame_part: FramePart | None = None
    chunk_done: ChunkDone | None = None
    reset_done: ResetDone | None = None
    draining: Draining | None = None
    ending: Ending | None = None


@dataclass(frozen=True)
class ListModelsRequest:
    pass


@dataclass(frozen=True)
class ListModelsResponse:
    models: list[Model] = field(default_factory=list)
