"""The package's messages against decoder.proto, as protoc and the protobuf package read it."""

import dataclasses
import random

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor as Type

from support import PROGRAMS, ROOT, run
from vaestream import _messages as wire
from vaestream._protobuf import decode, encode, fields

KINDS = {
    Type.TYPE_UINT32: int,
    Type.TYPE_UINT64: int,
    Type.TYPE_ENUM: int,
    Type.TYPE_DOUBLE: float,
    Type.TYPE_STRING: str,
    Type.TYPE_BYTES: memoryview,
}


@pytest.fixture(scope="module")
def proto(tmp_path_factory):
    out = tmp_path_factory.mktemp("proto") / "decoder.pb"
    name = "vaestream/v1/decoder.proto"
    run(PROGRAMS / "protoc", f"--descriptor_set_out={out}", name, cwd=ROOT / "proto")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file[0])
    return pool.FindFileByName(name)


def test_every_message_has_the_protos_fields(proto):
    for name, message in proto.message_types_by_name.items():
        assert fields(getattr(wire, name)) == {
            field.number: (
                field.name,
                KINDS.get(field.type) or getattr(wire, field.message_type.name),
                field.is_repeated,
            )
            for field in message.fields
        }, f"update {name} in vaestream/_messages.py"


def test_every_enum_has_the_protos_values(proto):
    for name, enum in proto.enum_types_by_name.items():
        prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
        ours = {prefix + value.name: value.value for value in getattr(wire, name)}
        assert ours == {value.name: value.number for value in enum.values[1:]}


def test_the_methods_are_the_protos(proto):
    service = proto.services_by_name["Decoder"]
    names = [f"/{service.full_name}/{method.name}" for method in service.methods]
    assert names == [wire.DECODE, wire.LIST_MODELS]


def draw(descriptor, rng):
    """The same random message as the package's and as protobuf's."""

    def value_of(field):
        if field.message_type:
            return draw(field.message_type, rng)
        value = {
            Type.TYPE_UINT32: rng.getrandbits(rng.randint(0, 32)),
            Type.TYPE_UINT64: rng.getrandbits(rng.randint(0, 64)),
            Type.TYPE_ENUM: rng.randint(0, 9),
            Type.TYPE_DOUBLE: rng.random() * 1e3,
            Type.TYPE_STRING: "wän" * rng.randint(0, 50),
            Type.TYPE_BYTES: rng.randbytes(rng.randint(0, 300)),
        }[field.type]
        return value, value

    ours, theirs = {}, {}
    for field in [rng.choice(descriptor.fields)] if descriptor.oneofs else descriptor.fields:
        if field.is_repeated:
            pairs = [value_of(field) for _ in range(rng.randint(0, 3))]
            ours[field.name], theirs[field.name] = ([pair[i] for pair in pairs] for i in (0, 1))
        else:
            ours[field.name], theirs[field.name] = value_of(field)
    their_class = message_factory.GetMessageClass(descriptor)
    return getattr(wire, descriptor.name)(**ours), their_class(**theirs)


def test_random_messages_have_protobufs_bytes(proto):
    rng = random.Random(0)
    for descriptor in 50 * list(proto.message_types_by_name.values()):
        ours, theirs = draw(descriptor, rng)
        assert encode(ours) == theirs.SerializeToString()
        assert decode(type(ours), theirs.SerializeToString()) == ours


def test_unknown_fields_are_skipped():
    # Field 20 as a number, 8 bytes, a string and 4 bytes.
    unknown = b"\xa0\x01\x96\x01" b"\xa1\x01abcdefgh" b"\xa2\x01\x02ab" b"\xa5\x01abcd"  # fmt: skip
    assert decode(wire.ChunkDone, unknown + b"\x08\x07" + unknown) == wire.ChunkDone(7)
    assert not any(dataclasses.astuple(decode(wire.DecodeResponse, unknown)))


@pytest.mark.parametrize("data", [b"\x08", b"\x08\x80", b"\x1a\x05ab", b"\x19abc", b"\x0b"])
def test_malformed_messages_are_refused(data):
    with pytest.raises(ValueError, match=r"no end|cut short|wire type"):
        decode(wire.FramePart, data)
