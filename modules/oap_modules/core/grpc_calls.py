"""gRPC calls on the event loop, straight from grpcio's binding of the C core.

`grpc.aio` crosses between two threads for each message, which costs about as much as all else we do to a record. Here a
thread only waits for the first event, and the loop takes the rest in bursts. The binding is not public: this file alone
uses it, and grpcio's version is capped.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

import grpc

from oap.modules import cancel_all

cygrpc: Any = import_module("grpc._cython.cygrpc")
BURST = 256
"""Events taken before other work gets its turn."""
PAUSE_SECONDS = 0.001
"""While events keep coming, the loop looks for more after this long, which spares waking two threads for each."""
READ_AHEAD_BYTES = 128 << 10
_DONE = cygrpc.CompletionType.operation_complete


class Call:
    """Iterating gives the sender's messages, until it ends its stream or goes away."""

    def __init__(self, event: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._call, self._event = event.call, event
        self.method: str = event.call_details.method.decode(errors="replace").removeprefix("/")
        self._messages: list[bytes] = []
        self._bytes = 0
        self._reading = self._ended = False
        self._new_future = loop.create_future
        self._arrived = self._new_future()
        self._headers = [cygrpc.SendInitialMetadataOperation(None, 0)]

    def metadata(self) -> dict[str, Any]:
        return dict(self._event.invocation_metadata)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._messages or not self._ended:
            messages, self._messages, self._bytes = self._messages, [], 0
            self._arrived = self._new_future()
            if not (self._reading or self._ended):
                self._read()
            for message in messages:
                yield message
            if not self._ended:
                await self._arrived

    async def send(self, message: bytes) -> None:
        await self._send(cygrpc.SendMessageOperation(message, 0))

    async def finish(self, code: grpc.StatusCode, details: str = "", reply: bytes | None = None) -> None:
        status = cygrpc.SendStatusFromServerOperation(None, code.value[0], details.encode(errors="replace"), 0)
        last = [] if reply is None else [cygrpc.SendMessageOperation(reply, 0)]
        await self._send(*last, status, cygrpc.ReceiveCloseOnServerOperation(0))

    async def abandoned(self) -> None:
        """Returns when the sender has gone."""
        await self._send(cygrpc.ReceiveCloseOnServerOperation(0))

    def release(self) -> None:
        """Frees the core's side now, whatever still refers to this object, and starts no further read."""
        self._call = self._event = None

    async def _send(self, *operations: Any) -> None:
        sent, headers, self._headers = self._new_future(), self._headers, []
        if self._call.start_server_batch((*headers, *operations), lambda _: _wake(sent)) == cygrpc.CallError.ok:
            await sent

    def _read(self) -> None:
        self._reading = True
        self._call.start_server_batch((cygrpc.ReceiveMessageOperation(0),), self._received)

    def _received(self, event: Any) -> None:
        _wake(self._arrived)
        if (message := event.batch_operations[0].message()) is None:
            self._ended = True
            return
        self._messages.append(message)
        self._bytes += len(message) + 64
        if self._bytes < READ_AHEAD_BYTES and self._call:
            self._read()
        else:
            self._reading = False


def _wake(waiter: asyncio.Future[None]) -> None:
    """An `asyncio.Event` would cost several times as much."""
    if not waiter.done():
        waiter.set_result(None)


class Listener:
    """Runs `serve` for each call. Raises OSError if it cannot listen."""

    def __init__(
        self,
        address: str,
        credentials: Any,
        options: Mapping[str, int],
        serve: Callable[[Call], Coroutine[Any, Any, None]],
    ) -> None:
        self._serve, self._loop = serve, asyncio.get_running_loop()
        self._tasks: dict[asyncio.Task[None], Call] = {}
        self._queue, self._server = cygrpc.CompletionQueue(), cygrpc.Server(tuple(options.items()), False)
        self._server.register_completion_queue(self._queue)
        if not self._server.add_http2_port(address.encode(), credentials and credentials._credentials):
            raise OSError("gRPC cannot use this address")
        self._server.start()
        self._open, self._taken = True, threading.Semaphore(0)
        self._server.request_call(self._queue, self._queue, self._accept)
        self._waiter = threading.Thread(target=self._wait, name="grpc", daemon=True)
        self._waiter.start()

    async def close(self, grace: float) -> None:
        if not self._open:
            return
        self._open, closed = False, asyncio.Event()
        self._server.shutdown(self._queue, lambda _: closed.set())
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)
        self._server.cancel_all_calls()
        await cancel_all(self._tasks)
        with suppress(TimeoutError):
            await asyncio.wait_for(closed.wait(), grace)
        self._queue.shutdown()
        await asyncio.to_thread(self._waiter.join, grace)

    def _accept(self, event: Any) -> None:
        if self._open:
            self._server.request_call(self._queue, self._queue, self._accept)
            if event.success:
                task = self._loop.create_task(self._serve(call := Call(event, self._loop)))
                self._tasks[task] = call
                task.add_done_callback(lambda done: self._tasks.pop(done).release())

    def _wait(self) -> None:
        while (event := self._queue.poll()).completion_type == _DONE:
            self._loop.call_soon_threadsafe(self._take, event)
            self._taken.acquire()

    def _take(self, event: Any) -> None:
        try:
            for _ in range(BURST):
                event.tag(event)
                if (event := self._queue.poll(0)).completion_type != _DONE:
                    break
            else:
                self._loop.call_soon(self._take, event)
                return
        except Exception:
            self._taken.release()
            raise
        self._loop.call_later(PAUSE_SECONDS, self._look_again)

    def _look_again(self) -> None:
        if (event := self._queue.poll(0)).completion_type == _DONE:
            self._take(event)
        else:
            self._taken.release()
