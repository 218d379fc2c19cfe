import asyncio

from websockets.asyncio.client import connect

from livelab.bridge.hosting import host


def test_a_sender_is_held_back_until_the_app_reads_and_nothing_is_lost():
    async def run():
        reading = asyncio.Event()

        async def app(scope, receive, send):
            if scope["type"] != "websocket":
                return
            await receive()
            await send({"type": "websocket.accept"})
            await reading.wait()
            firsts = bytes([(await receive())["bytes"][0] for _ in range(64)])
            await send({"type": "websocket.send", "bytes": firsts})

        async def flood():
            for number in range(64):
                await client.send(bytes([number]) * 2**20)

        async with host(app) as port, connect(f"ws://127.0.0.1:{port}", proxy=None) as client:
            sending = asyncio.create_task(flood())
            _, held = await asyncio.wait([sending], timeout=0.5)
            reading.set()
            assert held
            assert await client.recv() == bytes(range(64))

    asyncio.run(run())
