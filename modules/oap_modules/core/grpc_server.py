"""The gRPC port."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from oap import wire
from oap.access import Access, AccessSettings, TlsFiles, address
from oap.errors import OapError, UnavailableError
from oap.services.core import EXHAUSTED, Grpc
from oap_modules.core.grpc_calls import Call, Listener
from oap_modules.core.ports import cannot_listen, certificates
from oap_modules.core.tokens import Tokens, offered

POLLS = (
    "skywalking.v3.ConfigurationDiscoveryService/fetchConfigurations",
    "skywalking.v3.ContinuousProfilingService/queryPolicies",
    "skywalking.v3.EBPFProfilingService/queryTasks",
    "skywalking.v3.ProfileTask/getProfileTaskCommands",
    "skywalking.v10.AsyncProfilerTask/getAsyncProfilerTaskCommands",
    "skywalking.v10.PprofTask/getPprofTaskCommands",
)
"""These get no commands unless a module serves them: on UNIMPLEMENTED, agents log errors for ever."""
OPTIONS = {
    "grpc.so_reuseport": 0,
    "grpc.enable_channelz": 0,
    # A fixed window bounds what a stream that we have stopped reading can pile up.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 256 << 10,
    # Agents may ping an idle channel as often as they like.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_ping_strikes": 0,
}
Code = grpc.StatusCode
_Handler = Callable[[Call], Awaitable[bytes | None]]
log = logging.getLogger(__name__)


class _UnknownServiceError(Exception):
    pass


class GrpcServer(Grpc):
    def __init__(self, settings: AccessSettings, tokens: Tokens) -> None:
        self._settings, self._tokens = settings, tokens
        self._credentials = _credentials(files) if (files := settings.grpc_tls()) else None
        self._methods: dict[str, _Handler] = {}
        self._open_methods: dict[str, _Handler] = {
            "grpc.health.v1.Health/Check": self._check_health,
            "grpc.health.v1.Health/Watch": self._watch_health,
            "grpc.reflection.v1.ServerReflection/ServerReflectionInfo": self._reflect,
            "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": self._reflect,
        }
        self._calls, self._most_calls = Counter[bool](), settings.budget().calls
        self._busy: dict[str, str] = {}
        self._ports = {settings.grpc_port}
        self._listeners: list[Listener] = []
        for poll in POLLS:
            self.unary(poll, _no_commands)

    def unary(self, method: str, handler: Callable[[bytes], Awaitable[bytes]], busy: str = EXHAUSTED) -> None:
        async def with_request(messages: AsyncIterable[bytes]) -> bytes:
            return await handler(await _only(messages))

        self._busy[method] = busy
        self.stream(method, with_request)

    def stream(self, method: str, handler: Callable[[AsyncIterable[bytes]], Awaitable[bytes]]) -> None:
        # Old agents leave the package out.
        self._methods[method] = self._methods[method.removeprefix("skywalking.v3.")] = handler

    def also_listen(self, port: int) -> None:
        self._ports.add(port)

    async def open(self) -> None:
        for port in self._ports:
            self._listen(self._settings.grpc_host, port)

    def _listen(self, host: str, port: int) -> None:
        longest = self._settings.max_message or self._settings.budget().message
        options = OPTIONS | {"grpc.max_receive_message_length": longest}
        try:
            # gRPC itself would print its own log, and tell us no cause.
            family, *_, local = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            socket.create_server(local, family=family).close()
            self._listeners.append(Listener(address(host, port), self._credentials, options, self._serve))
        except OSError as error:
            raise cannot_listen("gRPC", host, port, error) from None

    async def close(self) -> None:
        await asyncio.gather(*(listener.close(2) for listener in self._listeners))

    async def _serve(self, call: Call) -> None:
        handler = self._methods.get(call.method) or self._open_methods.get(call.method)
        # Counted apart, so that health answers under overload, and callers without a token cannot shut senders out.
        self._calls[is_open := call.method in self._open_methods] += 1
        try:
            if self._calls[is_open] > self._most_calls:
                raise UnavailableError(f"{self._most_calls} calls are open, which is all that the memory budget allows")
            if handler is None:
                await call.finish(Code.UNIMPLEMENTED, "no module that is on serves this method")
            elif is_open or self._admits(call):
                await call.finish(Code.OK, reply=await handler(call))
            else:
                await call.finish(Code.PERMISSION_DENIED, "this needs the ingest token, as `authentication`")
        except UnavailableError as error:
            await call.finish(grpc.StatusCode[self._busy.get(call.method, EXHAUSTED)], str(error))
        except _UnknownServiceError:
            await call.finish(Code.NOT_FOUND)
        except (OapError, DecodeError) as error:
            await call.finish(Code.INVALID_ARGUMENT, str(error))
        except Exception:
            log.exception("%s failed", call.method)
            # Not UNKNOWN, on which the Java agent drops its whole channel.
            await call.finish(Code.INTERNAL, "see the server's log")
        finally:
            self._calls[is_open] -= 1

    def _admits(self, call: Call) -> bool:
        if Access.INGEST not in self._tokens.needed:
            return True
        metadata = call.metadata()
        tokens = offered(metadata.get("authentication", ""), metadata.get("authorization", ""))
        return self._tokens.grant(tokens, Access.INGEST)

    def _services(self) -> set[str]:
        return {method.partition("/")[0] for method in self._methods}

    async def _check_health(self, call: Call) -> bytes:
        if health_pb2.HealthCheckRequest.FromString(await _only(call)).service not in {"", *self._services()}:
            raise _UnknownServiceError
        return bytes(health_pb2.HealthCheckResponse(status="SERVING").SerializeToString())

    async def _watch_health(self, call: Call) -> None:
        try:
            await call.send(await self._check_health(call))
        except _UnknownServiceError:
            await call.send(health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN").SerializeToString())
        await call.abandoned()

    async def _reflect(self, call: Call) -> None:
        described = []
        for service in self._services():
            with suppress(KeyError):
                described.append(wire.POOL.FindServiceByName(service).full_name)
        servicer = reflection.ReflectionServicer(described, wire.POOL)
        async for data in call:
            for reply in servicer.ServerReflectionInfo([reflection_pb2.ServerReflectionRequest.FromString(data)], None):
                await call.send(reply.SerializeToString())


async def _only(messages: AsyncIterable[bytes]) -> bytes:
    request = None
    async for message in messages:
        if request is not None:
            raise OapError("this method takes one message")
        request = message
    if request is None:
        raise OapError("this method takes one message")
    return request


async def _no_commands(_: bytes) -> bytes:
    return b""


def _credentials(files: TlsFiles) -> grpc.ServerCredentials:
    def configure(_: object) -> grpc.ServerCertificateConfiguration:
        pair = (files.key.read_bytes(), files.chain.read_bytes())
        return grpc.ssl_server_certificate_configuration(
            [pair], files.client_cas.read_bytes() if files.client_cas else None
        )

    current = certificates(files, configure)
    return grpc.dynamic_ssl_server_credentials(current.get(), current.get, files.client_cas is not None)
