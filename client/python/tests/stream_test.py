import asyncio
import gc
import io
import random
import re
import signal
import threading
import time

import numpy as np
import pytest
from PIL import Image

import vaestream
from instant_server import instant_server, noise
from support import (
    DEMO,
    DEMO_LATENTS,
    assert_clips,
    cpp_frames,
    has_room,
    open_stream,
    run_script,
    seeded,
    serve,
    wait_for,
)


@pytest.fixture(scope="module")
def demo():
    """Two latents, and every fifth row and column of diffusers' frames."""
    return DEMO_LATENTS[:, :2], np.load(DEMO / "frames.npy")[:5]


@pytest.fixture(scope="module")
def clip(server, tmp_path_factory):
    latents = seeded(9)
    return latents, cpp_frames(server, latents, tmp_path_factory.mktemp("clip"))


@pytest.mark.parametrize(("format", "error"), [("float32", 1e-4), ("float16", 1e-3)])
def test_float_frames_are_diffusers(server, demo, format, error):
    frames = vaestream.decode(server.address, demo[0], space="normalized", format=format)
    assert (frames.shape, frames.dtype) == ((5, 192, 320, 3), format)
    np.testing.assert_allclose(frames[:, ::5, ::5], demo[1], atol=error)


def test_rgb8_frames_are_diffusers(server, demo):
    frames = vaestream.decode(server.address, demo[0], space="normalized")
    assert frames.dtype == np.uint8
    np.testing.assert_allclose(frames[:, ::5, ::5], (demo[1] + 1) * 127.5, atol=0.52)


def test_yuv420p_frames_have_bt709_planes(server, demo):
    frames = vaestream.decode(server.address, demo[0], space="normalized", format="yuv420p")
    assert frames.shape == (5, 288, 320)
    rgb = (demo[1] + 1) / 2
    luma = rgb @ [0.2126, 0.7152, 0.0722]
    np.testing.assert_allclose(frames[:, :192:5, ::5], 16 + 219 * luma, atol=1)
    chroma = 128 + 224 * (rgb[..., [2, 0]] - luma[..., None]) / [1.8556, 1.5748]
    means = frames[:, 192:].reshape(5, 2, -1).mean(axis=2)
    np.testing.assert_allclose(means, chroma.mean(axis=(1, 2)), atol=1)


def test_jpeg_frames_are_files_of_the_quality_asked_for(server, demo):
    sizes = []
    for quality, error in [(30, 8), (95, 3)]:
        options = {"shape": (16, 24, 40), "format": "jpeg", "jpeg_quality": quality}
        with open_stream(server.address, **options) as stream:
            stream.send(demo[0])
            files = [frame.data.tobytes() for frame in stream.frames()]
        assert all(file.endswith(b"\xff\xd9") for file in files)
        pixels = np.stack([Image.open(io.BytesIO(file)) for file in files])
        assert np.abs(pixels[:, ::5, ::5] - (demo[1] + 1) * 127.5).mean() < error
        sizes.append(len(files[0]))
    assert sizes[0] < sizes[1] / 2


def test_frames_of_several_parts_are_whole_and_the_callers_own():
    with instant_server() as address, open_stream(address, shape=(16, 90, 160)) as stream:
        stream.send(seeded(2, 90, 160))
        frames = list(stream.frames())
    assert len(frames) == 5
    for frame in frames:
        np.testing.assert_array_equal(frame.data, noise(720, 1280))
        frame.data[:] = 0


@pytest.mark.parametrize("seed", range(8))
def test_any_chunking_gives_the_cpp_clients_bytes(server, client, clip, seed):
    latents, expected = clip
    rng = random.Random(seed)
    layout = rng.choice(["cthw", "tchw"])
    counts = [rng.randint(1, 9) for _ in range(rng.randint(1, 3))]

    def steps(stream):
        for number, count in enumerate(counts):
            if number:
                stream.reset()
            cuts = sorted(rng.sample(range(1, count), rng.randrange(count)))
            for chunk in np.split(latents[:, :count], cuts, axis=1):
                chunk = chunk.swapaxes(0, layout == "tchw").astype(
                    rng.choice(["<f4", ">f4", "f8"]), order=rng.choice("CF")
                )
                stream.send(rng.choice([chunk, chunk[None]]))
                chunk[:] = np.nan  # It has been copied.
                yield rng.choice([0, 1, 4, 100])

    frames = client(server.address, steps, layout=layout, buffer_bytes=rng.choice([0, 1 << 20]))
    assert_clips(frames, *(expected[: 4 * count - 3] for count in counts))


def test_float16_latents_and_a_batch(server, tmp_path):
    batch = np.stack([seeded(3, seed=seed) for seed in (1, 2)]).astype(np.float16)
    expected = [cpp_frames(server, clip.astype(np.float32), tmp_path) for clip in batch]
    frames = vaestream.decode(server.address, batch, space="normalized")
    np.testing.assert_array_equal(frames, expected)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("layout", ["cthw", "tchw"])
@pytest.mark.parametrize("container", [np.asarray, list])
def test_a_whole_clip_in_any_layout_and_container(server, tmp_path, count, layout, container):
    latents = seeded(count)
    given = container(latents if layout == "cthw" else latents.swapaxes(0, 1))
    frames = vaestream.decode(server.address, given, space="normalized", layout=layout)
    np.testing.assert_array_equal(frames, cpp_frames(server, latents, tmp_path))


def test_seeking(server, tmp_path):
    wanted = vaestream.Replicas(server.address).model().history_latents + 3
    latents = seeded(wanted + 2)
    with open_stream(server.address, first_latent=3, first_wanted_latent=wanted) as stream:
        stream.send(latents[:, 3:])
        frames = list(stream.frames())
    assert [frame.index for frame in frames] == list(range(4 * wanted - 3, 4 * wanted + 5))
    expected = cpp_frames(server, latents, tmp_path)[-8:]
    np.testing.assert_array_equal([frame.data for frame in frames], expected)


def test_the_caller_goes_on_while_the_server_works(clip):
    with serve() as server, open_stream(server.address) as stream:
        server.process.send_signal(signal.SIGSTOP)
        stream.send(clip[0])
        assert not list(stream.ready())
        server.process.send_signal(signal.SIGCONT)
        frames = []
        wait_for(lambda: frames.extend(stream.ready()) or len(frames) == len(clip[1]))
    assert_clips(frames, clip[1])


def test_waiting_leaves_the_event_loop_free_and_may_be_cancelled(server, clip):
    async def read(stream):
        return [frame async for frame in stream]

    async def main():
        async with open_stream(server.address, vaestream.AsyncStream) as stream:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(read(stream), 0.05)
            reader = asyncio.create_task(read(stream))
            await asyncio.sleep(0)
            stream.send(clip[0])
            stream.end()
            return await reader

    assert_clips(asyncio.run(main()), clip[1])


def test_another_thread_may_send_and_close(server, clip):
    def send_then_close():
        stream.send(clip[0])
        wait_for(lambda: len(frames) == len(clip[1]))
        stream.close()

    frames = []
    with open_stream(server.address) as stream:
        threading.Thread(target=send_then_close).start()
        with pytest.raises(vaestream.CancelledError, match="closed"):
            frames.extend(stream)
    assert_clips(frames, clip[1])


def test_reading_after_the_close_is_no_empty_clip(server):
    with open_stream(server.address) as stream:
        stream.send(seeded(1))
        stream.end()
        wait_for(lambda: stream._session._over)
    with pytest.raises(vaestream.CancelledError, match="closed"):
        list(stream)


def test_unread_frames_are_bounded(server):
    with open_stream(server.address, buffer_bytes=3 * 16 * 24 * 3) as stream:
        stream.send(seeded(9))
        wait_for(lambda: len(stream._session._frames) == 4)
        time.sleep(0.2)
        assert len(stream._session._frames) == 4
        assert len(list(stream.frames())) == 33


def test_closed_and_forgotten_streams_free_their_sessions_and_threads():
    with serve("--max-sessions", 1) as server:
        before = set(threading.enumerate())
        stream = open_stream(server.address).__enter__()
        assert not has_room(server)
        stream.close()
        wait_for(lambda: has_room(server))
        stream = open_stream(server.address).__enter__()
        stream.send(seeded(200))
        del stream
        gc.collect()
        wait_for(lambda: has_room(server))
        wait_for(lambda: set(threading.enumerate()) <= before)


def test_a_wrong_array_leaves_the_stream_unharmed(server, clip):
    with open_stream(server.address) as stream:
        for wrong in [clip[0].swapaxes(0, 1), clip[0][:, :0], clip[0][0], [clip[0], clip[0]]]:
            with pytest.raises(ValueError, match=r"layout='cthw' needs \[16, T, 2, 3\]"):
                stream.send(wrong)
        with pytest.raises(ValueError, match="int32; they must be floating-point"):
            stream.send(clip[0].astype(np.int32))
        stream.send(clip[0])
        stream.end()
        with pytest.raises(vaestream.FailedPreconditionError, match=r"end\(\)"):
            stream.send(clip[0])
        assert_clips(list(stream), clip[1])


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"space": None}, ValueError, "space is None; use 'normalized', 'raw'"),
        ({"layout": "bcthw"}, ValueError, "use 'cthw' or 'tchw'"),
        ({"format": "png"}, ValueError, "format is 'png'"),
        ({"shape": (16, 1, 2, 3)}, ValueError, "channels, height and width"),
        ({"shape": (16, -2, 3)}, ValueError, "is -2"),
        ({"shape": (48, 2, 3)}, vaestream.InvalidArgumentError, "48"),
        ({"shape": (16, 400, 400)}, vaestream.ResourceExhaustedError, "server 127.0.0.1"),
        ({"model": "other"}, vaestream.NotFoundError, "other"),
    ],
)
def test_refusals(server, client, options, error, text):
    with pytest.raises(error, match=text):
        client(server.address, lambda _: [], **options)


@pytest.mark.parametrize(
    ("latents", "format", "text"),
    [
        (seeded(1)[0], "rgb8", "needs four axes"),
        (seeded(0), "rgb8", "none empty"),
        ("latents.npy", "rgb8", "are a str; give a numpy array"),
        ([seeded(1), seeded(2)], "rgb8", "decode each by itself"),
        (seeded(1), "jpeg", "read them from a Stream"),
    ],
)
def test_refusals_of_a_whole_clip(server, latents, format, text):
    with pytest.raises(ValueError, match=text):
        vaestream.decode(server.address, latents, space="raw", format=format)


def test_a_whole_clip_is_checked_while_the_server_opens_it():
    latents = seeded(3)
    latents[1, 2, 0, 0] = np.nan
    with serve() as server:
        address = server.address
        server.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(ValueError, match="latent 2 of this block holds nan in channel 1"):
                vaestream.decode(address, latents, space="raw")
        finally:
            server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("address", [None, 50051, ("127.0.0.1", 50051), seeded(1)])
def test_an_address_must_be_text(address):
    with pytest.raises(ValueError, match="'HOST:PORT' as a string"):
        vaestream.Replicas(address)


def test_with_resuming_off_idle_expiry_has_its_own_error():
    with (
        serve("--idle-seconds", 1) as server,
        open_stream(server.address, resume_seconds=0) as stream,
        pytest.raises(vaestream.DeadlineExceededError, match="expired"),
    ):
        list(stream)


def test_the_benchmark_times_both_kinds_of_stream(server):
    arguments = [server.address, "--size", "32x16", "--seconds", "0.1"]
    output = run_script("tools/bench/python_client.py", *arguments)
    rows = re.findall(r"(blocking|asyncio): +(\S+) ms a latent, (\S+) frames/s", output)
    assert [row[0] for row in rows] == ["blocking", "asyncio"]
    for _, ms, rate in rows:
        assert float(ms) * float(rate) == pytest.approx(4000, rel=0.05)
