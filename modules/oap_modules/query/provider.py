"""Serves `/graphql`."""

import asyncio
from pathlib import Path

import orjson
from aiohttp import web
from pydantic import PositiveFloat, PositiveInt

from oap.hookspecs import hookimpl
from oap.l2.reader import Reader
from oap.metrics.catalog import Catalog
from oap.modules import Provider
from oap.services.core import Access, Http
from oap.services.query import QUERY, Graphql, Mqe
from oap.settings import Settings, setting
from oap.threads import Threads
from oap_modules.query import limits
from oap_modules.query.api import Api
from oap_modules.query.fields import common, events, legacy, logs, metadata, metrics, summaries, topology, traces
from oap_modules.query.mqe.expression import Parser
from oap_modules.query.request import Request

_AREAS = (common, metadata, metrics, legacy, topology, traces, summaries, logs, events)
_MAX_WAITING = 256


class QuerySettings(Settings):
    threads: PositiveInt = setting(4, "threads", "SW_QUERY_THREADS", "Requests that run at once.")
    seconds: PositiveFloat = setting(30, "timeout", "SW_QUERY_TIMEOUT", "Seconds that a request may run.")


class Query(Provider):
    module = QUERY
    requires = ("core",)
    settings: QuerySettings

    def prepare(self) -> None:
        reader, catalog, self._http = self.find(Reader), self.find(Catalog), self.find(Http)
        self._api = Api(lambda: Request(reader, catalog, self.settings.seconds))
        for area in _AREAS:
            name = area.__name__.rpartition(".")[2]
            self._api.extend(Path(__file__).parent / "schema" / f"{name}.graphql", area.field)
        # Threads of its own, so that slow queries never hold up ingest.
        self._pool = Threads(self.settings.threads, "query")
        self._waiting = 0
        self._http.route("POST", "/graphql", self._handle, Access.READ)
        self._http.route("GET", "/graphql", self._handle, Access.READ)
        self.provide(Graphql, self._api)
        self.provide(Mqe, Parser(catalog))

    def link(self) -> None:
        self._api.build()

    async def stop(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def _handle(self, request: web.Request) -> web.Response:
        body = await request.read() if request.method == "POST" else orjson.dumps(dict(request.query))
        if len(body) > limits.REQUEST_BYTES:
            return _refusal(413, f"the request is larger than {limits.REQUEST_BYTES} bytes")
        if self._waiting >= _MAX_WAITING:
            return _refusal(503, f"{_MAX_WAITING} requests are already waiting; ask again later")
        # Another site's page can make a browser send a GET or a form, but not JSON.
        is_json = request.method == "POST" and request.content_type == "application/json"
        may_mutate = is_json and self._http.allows(request, Access.ADMIN)
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, self._answer, body, may_mutate)
        finally:
            self._waiting -= 1

    def _answer(self, body: bytes, may_mutate: bool) -> web.Response:
        try:
            asked = orjson.loads(body)
            query, variables, operation = asked["query"], asked.get("variables") or {}, asked.get("operationName")
            variables = (orjson.loads(variables) or {}) if isinstance(variables, str) else variables
        except (ValueError, TypeError, KeyError):
            query = variables = operation = None
        if not (isinstance(query, str) and isinstance(variables, dict) and isinstance(operation, str | None)):
            return _refusal(400, 'expected JSON such as {"query": "{version}", "variables": {}}')
        try:
            reply = self._api.execute(query, variables, operation or None, may_mutate=may_mutate)
        except PermissionError:
            return _refusal(403, "a mutation must be a POST of application/json, with the admin token")
        return web.Response(body=orjson.dumps(reply), content_type="application/json")


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"errors": [{"message": message}]}, status=status)


@hookimpl
def oap_provider() -> type[Provider]:
    return Query
