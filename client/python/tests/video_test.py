"""vaestream.video, against the ffmpeg programs and a real aiortc peer."""

import asyncio
import gc
import json
import re
import signal
import time
import weakref

import aioice.ice
import numpy as np
import pytest
from aiortc import RTCConfiguration, RTCPeerConnection, RTCRtpReceiver
from aiortc.mediastreams import MediaStreamError

import vaestream
from support import DEMO, DEMO_LATENTS, open_stream, run, run_script, seeded, serve
from vaestream.video import Mp4Encoder, VideoTrack, add_track

# A wrong matrix moves these by 20 levels or more, and a wrong range by 10.
COLOURS = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200], [20, 20, 20], [235, 235, 235]])


def bars(format):
    """32 pixels of each colour. YUV is by the formulas of BT.709."""
    rgb = np.broadcast_to(COLOURS.repeat(32, axis=0), (64, 160, 3))
    if format == "rgb8":
        return rgb.astype(np.uint8)
    luma = rgb @ [0.2126, 0.7152, 0.0722] / 255
    chroma = 128 + 224 * (rgb[..., [2, 0]] / 255 - luma[..., None]) / [1.8556, 1.5748]
    planes = [16 + 219 * luma, *np.moveaxis(chroma[::2, ::2], -1, 0).reshape(2, 16, 160)]
    return np.concatenate(planes).round().astype(np.uint8)


def played(video, folder):
    """What ffprobe says of the video, and the RGB frames that ffmpeg makes by its tags."""
    file, raw = folder / "video.mp4", folder / "frames"
    file.write_bytes(video)
    (facts,) = json.loads(run("ffprobe", "-of", "json", "-show_streams", file))["streams"]
    exact = ["-sws_flags", "accurate_rnd+full_chroma_int", "-fps_mode", "passthrough"]
    run("ffmpeg", "-y", "-i", file, *exact, "-f", "rawvideo", "-pix_fmt", "rgb24", raw)
    return facts, np.fromfile(raw, np.uint8).reshape(-1, facts["height"], facts["width"], 3)


def encode(frames, rate=16):
    encoder = Mp4Encoder(rate)
    return b"".join(map(encoder.encode, frames)) + encoder.finish()


def decibels(frames, expected):
    return 10 * np.log10(255**2 / np.square(frames - expected).mean(axis=(1, 2, 3)).max())


@pytest.mark.parametrize("format", ["yuv420p", "rgb8"])
def test_mp4_has_the_right_colours_and_tags(format, tmp_path):
    facts, frames = played(
        encode([vaestream.Frame(0, 0, bars(format))] * 3, 30000 / 1001), tmp_path
    )
    np.testing.assert_allclose(frames[:, 32, 16::32], [COLOURS] * 3, atol=2)
    tags = [facts[name] for name in ("color_space", "color_primaries", "color_transfer")]
    assert (tags, facts["color_range"]) == (["bt709"] * 3, "tv")
    assert (facts["codec_name"], facts["profile"], facts["has_b_frames"]) == ("h264", "High", 0)
    assert facts["r_frame_rate"] == "30000/1001"


def test_mp4_of_a_stream_shows_diffusers_frames(server, tmp_path):
    with open_stream(server.address, shape=(16, 24, 40), format="yuv420p") as stream:
        stream.send(DEMO_LATENTS[:, :2])
        _, frames = played(encode(stream.frames()), tmp_path)
    assert decibels(frames[:, ::5, ::5], (np.load(DEMO / "frames.npy")[:5] + 1) * 127.5) > 35.5


def test_a_fail_over_and_a_reset_leave_no_trace(server, tmp_path):
    def frames(stream, kill):
        for clip in range(2):
            stream.send(seeded(4, seed=clip))
            yield from stream.frames(behind=2)
            kill()
            stream.reset()
        yield from stream.frames()

    with serve() as doomed, open_stream([doomed.address, server.address]) as stream:
        video = encode(frames(stream, lambda: doomed.process.send_signal(signal.SIGKILL)))
        assert stream.address == server.address
    with open_stream(server.address) as stream:
        assert video == encode(frames(stream, lambda: None))
    assert len(played(video, tmp_path)[1]) == 26


def test_mp4_holds_back_one_frame(tmp_path):
    encoder, video = Mp4Encoder(16), b""
    for first, count in ((0, 5), (5, 9)):
        for index in range(first, count):
            video += encoder.encode(vaestream.Frame(index, 0, bars("yuv420p")))
        assert len(played(video, tmp_path)[1]) == count - 1


def test_a_wrong_frame_is_refused_and_harms_nothing(tmp_path):
    encoder, good = Mp4Encoder(16), vaestream.Frame(0, 0, bars("rgb8"))
    video = encoder.encode(good)
    for data, text in [
        (good.data.astype(np.float16), r"float16 \[64, 160, 3\]; open the stream with format="),
        (good.data.ravel(), r"uint8 \[30720\]"),
        (good.data[:32], "the frame is 160x32, and the video is 160x64"),
    ]:
        with pytest.raises(vaestream.InvalidArgumentError, match=text):
            encoder.encode(vaestream.Frame(1, 0, data))
    assert len(played(video + encoder.encode(good) + encoder.finish(), tmp_path)[1]) == 2
    with pytest.raises(vaestream.FailedPreconditionError, match=r"finish\(\)"):
        encoder.encode(good)
    assert Mp4Encoder(16).finish() == b""
    with pytest.raises(ValueError, match="frames_per_second is 0; give from"):
        Mp4Encoder(0)
    with pytest.raises(ValueError, match="crf is 52; give from 1"):
        Mp4Encoder(16, crf=52)


def test_an_encoder_that_was_never_finished_is_freed():
    encoder = Mp4Encoder(16)
    encoder.encode(vaestream.Frame(0, 0, bars("rgb8")))
    encoder.cycle, freed = encoder, weakref.ref(encoder)
    del encoder
    gc.collect()
    assert freed() is None


@pytest.fixture
def loopback_only(monkeypatch):
    """aioice offers every address of the machine but this one."""
    monkeypatch.setattr(aioice.ice, "get_host_addresses", lambda *_, **__: ["127.0.0.1"])


def peer():
    return RTCPeerConnection(RTCConfiguration(iceServers=[]))


async def watch(answer, count):
    """Offers to receive a track, preferring H.264, and returns its first pictures."""
    viewer = peer()
    transceiver = viewer.addTransceiver("video", "recvonly")
    codecs = RTCRtpReceiver.getCapabilities("video").codecs
    transceiver.setCodecPreferences(sorted(codecs, key=lambda codec: codec.name != "H264"))
    receiver = transceiver.receiver
    await viewer.setLocalDescription(await viewer.createOffer())
    await viewer.setRemoteDescription(await answer(viewer.localDescription))
    try:
        return [await asyncio.wait_for(receiver.track.recv(), 30) for _ in range(count)]
    finally:
        await viewer.close()


async def repeat(data, count):
    for index in range(count):
        yield vaestream.Frame(index, 0, data)


@pytest.mark.parametrize("format", ["yuv420p", "rgb8"])
def test_a_peer_receives_the_tracks_colours(format, loopback_only):
    async def main():
        sender = peer()

        async def answer(offer):
            track = VideoTrack(repeat(bars(format), 1000), 50)
            add_track(sender, track)
            await sender.setRemoteDescription(offer)
            with pytest.raises(vaestream.FailedPreconditionError, match="before setRemote"):
                add_track(sender, track)
            await sender.setLocalDescription(await sender.createAnswer())
            assert "H264" not in sender.localDescription.sdp
            return sender.localDescription

        try:
            return await watch(answer, 8)
        finally:
            await sender.close()

    picture = asyncio.run(main())[-1].to_ndarray(format="rgb24")
    np.testing.assert_allclose(picture[32, 16::32], COLOURS, atol=4)


def test_the_track_spreads_a_burst_and_ends_with_its_frames():
    async def main():
        track, start = VideoTrack(repeat(bars("rgb8"), 5), 20), time.monotonic()
        times = [(await track.recv()).time for _ in range(5)]
        assert time.monotonic() - start >= 0.2
        assert np.diff(times).min() == pytest.approx(0.05, abs=1e-4)
        with pytest.raises(MediaStreamError):
            await track.recv()
        assert track.readyState == "ended"

    asyncio.run(main())


def test_the_examples_of_the_docs(server, loopback_only, tmp_path):
    sent, page = [], (DEMO.parents[1] / "docs/video.md").read_text()
    names = {"denoise": lambda: np.split(DEMO_LATENTS[:, :2], 2, axis=1), "send": sent.append}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example.replace("127.0.0.1:50051", server.address), names)
    assert played(b"".join(sent), tmp_path)[1].shape == (5, 192, 320, 3)

    async def main():
        sender, options = peer(), {"shape": (16, 24, 40), "format": "yuv420p"}
        async with open_stream(server.address, vaestream.AsyncStream, **options) as stream:
            stream.send(DEMO_LATENTS[:, :2])
            try:
                return await watch(lambda offer: names["answer"](sender, offer, stream), 4)
            finally:
                await sender.close()

    frames = np.stack([picture.to_ndarray(format="rgb24") for picture in asyncio.run(main())])
    assert decibels(frames[:, ::5, ::5], (np.load(DEMO / "frames.npy")[:4] + 1) * 127.5) > 34


def test_the_benchmark_keeps_up_with_wans_frames():
    output = run_script("tools/bench/video_encoder.py", "--frames", "24")
    rows = re.findall(r"(\w+): \d+ frames/s, (\S+) ms of CPU a frame, (\d+) held back", output)
    assert [(format, held) for format, _, held in rows] == [("yuv420p", "1"), ("rgb8", "1")]
    assert all(float(ms) < 1000 / 16 for _, ms, _ in rows)
