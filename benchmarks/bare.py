"""A gRPC server that reads each message and drops it: `python -m benchmarks.bare PORT`."""

import asyncio
import sys

import grpc
import uvloop

from oap_modules.core.grpc_calls import Call, Listener
from oap_modules.core.grpc_server import OPTIONS


async def drop(call: Call) -> None:
    async for _ in call:
        pass
    await call.finish(grpc.StatusCode.OK, reply=b"")


async def main() -> None:
    Listener(f"127.0.0.1:{sys.argv[1]}", None, OPTIONS, drop)
    await asyncio.Event().wait()


uvloop.run(main())
