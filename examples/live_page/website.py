"""The page, and the WebSocket that carries its video, its figures and its button."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from broadcast import Broadcast
from replica import Replica
from vaestream.video import Mp4Encoder

_PAGE = Path(__file__).with_name("page.html")


def application(
    broadcast: Broadcast, replicas: list[Replica], kill: Callable[[], object]
) -> web.Application:
    sockets: set[web.WebSocketResponse] = set()

    async def page(_: web.Request) -> web.Response:
        return web.Response(text=_PAGE.read_text("utf-8"), content_type="text/html")

    async def live(request: web.Request) -> web.WebSocketResponse:
        # A browser lets any site open a WebSocket, and this one can kill a process.
        if urlsplit(request.headers.get("Origin", "")).hostname not in ("127.0.0.1", "localhost"):
            raise web.HTTPForbidden(text="only a page on 127.0.0.1 or localhost may connect")
        socket = web.WebSocketResponse(compress=False, timeout=1)
        await socket.prepare(request)
        sockets.add(socket)
        senders = [
            asyncio.create_task(_send_video(socket, broadcast)),
            asyncio.create_task(_send_replicas(socket, broadcast, replicas)),
        ]
        try:
            async for message in socket:
                if message.data == "kill":
                    kill()
        finally:
            sockets.remove(socket)
            for sender in senders:
                sender.cancel()
        return socket

    async def close_sockets(_: web.Application) -> None:
        await asyncio.gather(*(socket.close() for socket in sockets))

    app = web.Application()
    app.add_routes([web.get("/", page), web.get("/live", live)])
    app.on_shutdown.append(close_sockets)
    return app


async def _send_video(socket: web.WebSocketResponse, broadcast: Broadcast) -> None:
    """Each viewer has an encoder, so that its video begins with a header and a key frame."""
    encoder = Mp4Encoder(broadcast.frames_per_second)
    with broadcast.viewer() as queue, contextlib.suppress(ConnectionError):
        await socket.send_json({"type": encoder.mime_type, "rate": broadcast.frames_per_second})
        while delivery := await queue.get():
            facts = {"sentAt": 1000 * delivery.sent_at, "address": delivery.address}
            await socket.send_json({"frame": facts})
            await socket.send_bytes(await asyncio.to_thread(encoder.encode, delivery.frame))
        await socket.close()


async def _send_replicas(
    socket: web.WebSocketResponse, broadcast: Broadcast, replicas: list[Replica]
) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            states = [{"name": one.name, "address": one.address, "up": one.up} for one in replicas]
            await socket.send_json({"replicas": states, "inUse": broadcast.stream.address})
            await asyncio.sleep(0.2)
