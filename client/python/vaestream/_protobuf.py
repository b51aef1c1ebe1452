"""Protobuf's wire format, for dataclasses whose fields are numbered from 1 in their order.

Generated code runs only on some versions of the protobuf package, which users' environments pin,
and that package would copy every pixel once more.
"""

import functools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_origin, get_type_hints

Message = TypeVar("Message")

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


class Field(NamedTuple):
    name: str
    kind: type  # int (unsigned, or an enum), float (a double), str, memoryview or a message.
    repeated: bool

    @property
    def wire_type(self) -> int:
        return {int: _VARINT, float: _FIXED64}.get(self.kind, _DELIMITED)


@functools.cache
def fields(message: type) -> dict[int, Field]:
    return {
        number: Field(name, (get_args(hint) or [hint])[0], get_origin(hint) is list)
        for number, (name, hint) in enumerate(get_type_hints(message).items(), 1)
    }


def _varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def encode(message: object) -> bytes:
    pieces: list[bytes] = []
    for number, field in fields(cast(type, type(message))).items():
        held = getattr(message, field.name)
        for value in held if field.repeated else [held] if held else []:
            pieces.append(_varint(number << 3 | field.wire_type))
            if field.kind is int:
                pieces.append(_varint(value))
            elif field.kind is float:
                pieces.append(struct.pack("<d", value))
            else:
                if field.kind is not memoryview:
                    value = value.encode() if field.kind is str else encode(value)
                pieces += [_varint(len(value)), value]
    return b"".join(pieces)


def _read_varint(data: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for i, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, start + i + 1
    raise ValueError("a number has no end")


def _records(data: memoryview) -> Iterator[tuple[int, int, Any]]:
    """Each field's number, wire type, and integer or bytes."""
    at = 0
    while at < len(data):
        key, at = _read_varint(data, at)
        number, wire_type = divmod(key, 8)
        if wire_type in (_VARINT, _DELIMITED):
            size, at = _read_varint(data, at)
        elif wire_type in (_FIXED64, _FIXED32):
            size = 8 if wire_type == _FIXED64 else 4
        else:
            raise ValueError(f"field {number} has wire type {wire_type}")
        if wire_type == _VARINT:
            yield number, wire_type, size
            continue
        if at + size > len(data):
            raise ValueError(f"field {number} is cut short")
        yield number, wire_type, data[at : at + size]
        at += size


def decode(message: type[Message], data: bytes | memoryview) -> Message:
    """Skips unknown fields. Bytes are views of `data`. ValueError if it is malformed."""
    known = fields(cast(type, message))
    values: dict[str, Any] = {}
    for number, wire_type, value in _records(memoryview(data)):
        field = known.get(number)
        if field is None or field.wire_type != wire_type:
            continue
        if field.kind is float:
            (value,) = struct.unpack("<d", value)
        elif field.kind is str:
            value = str(value, "utf-8")
        elif field.kind not in (int, memoryview):
            value = decode(field.kind, value)
        if field.repeated:
            values.setdefault(field.name, []).append(value)
        else:
            values[field.name] = value
    return message(**values)
