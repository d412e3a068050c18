"""A gRPC server that answers each call once its messages are on disk: `python -m benchmarks.bare PORT`."""

import asyncio
import os
import sys
import tempfile

import grpc
import uvloop

from oap_modules.core.grpc_calls import Call, Listener
from oap_modules.core.grpc_server import OPTIONS


async def main() -> None:
    waiting: dict[asyncio.Future[None], bytes] = {}
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()

    async def take(call: Call) -> None:
        waiting[durable := loop.create_future()] = b"".join([message async for message in call])
        arrived.set()
        await durable
        await call.finish(grpc.StatusCode.OK, reply=b"")

    def write(data: bytes) -> None:
        os.pwrite(file.fileno(), data, 0)
        os.fdatasync(file.fileno())

    Listener(f"127.0.0.1:{sys.argv[1]}", None, OPTIONS, take)
    with tempfile.TemporaryFile() as file:
        while await arrived.wait():
            group, waiting = waiting, {}
            arrived.clear()
            await loop.run_in_executor(None, write, b"".join(group.values()))
            for durable in group:
                durable.set_result(None)


uvloop.run(main())
