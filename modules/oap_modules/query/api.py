"""Builds the schema and runs requests."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from threading import Lock
from traceback import clear_frames
from typing import Any, cast

import graphql as gql
from cachetools import LRUCache, cached
from graphql.pyutils import camel_to_snake

from oap.errors import OapError
from oap.services.query import Graphql, Input, Resolver
from oap_modules.query import limits
from oap_modules.query.executor import CopyingExecutor
from oap_modules.query.request import Request

_IGNORED_ARGUMENTS = ("debug", "dump_db_rsp")
log = logging.getLogger(__name__)


class Api(Graphql):
    def __init__(self, new_request: Callable[[], Request]) -> None:
        self._new_request = new_request
        self._files: list[Path] = []
        self._resolvers: dict[str, Resolver] = {}
        documents: LRUCache[Any, gql.DocumentNode] = LRUCache(1 << 18, getsizeof=lambda node: node.token_count + 100)
        self._document = cached(documents, lock=Lock())(self._read)

    def extend(self, schema_file: Path, resolvers: Mapping[str, Resolver]) -> None:
        self._files.append(schema_file)
        self._resolvers |= resolvers

    def build(self) -> None:
        try:
            sources = [gql.Source(path.read_text(encoding="utf-8"), str(path)) for path in self._files]
            self.schema = gql.build_ast_schema(gql.concat_ast([gql.parse(source) for source in sources]))
            gql.assert_valid_schema(self.schema)
        except (gql.GraphQLError, TypeError) as error:
            raise OapError(f"the GraphQL schema is not valid: {error}") from None
        long = cast(gql.GraphQLScalarType, self.schema.type_map["Long"])
        vars(long).update(coerce_output_value=int, coerce_input_value=_long)
        for root in filter(None, (self.schema.query_type, self.schema.mutation_type)):
            for name, field in root.fields.items():
                if name not in self._resolvers:
                    raise OapError(f"the GraphQL field {name} has no resolver")
                field.resolve = partial(_resolve_root, self._resolvers[name])
                for spelling, argument in field.args.items():
                    argument.out_name = camel_to_snake(spelling)

    def execute(
        self, query: str, variables: Input | None = None, operation: str | None = None, *, may_mutate: bool = True
    ) -> dict[str, Any]:
        try:
            document = self._document(query)
            chosen = gql.get_operation_ast(document, operation)
            if chosen and chosen.operation is not gql.OperationType.QUERY and not may_mutate:
                raise PermissionError
        except OapError as error:
            return {"errors": [_describe(problem) for problem in error.args]}
        request = self._new_request()
        result = gql.execute_sync(
            self.schema, document, None, request, dict(variables or {}), operation, executor_class=CopyingExecutor
        )
        reply: dict[str, Any] = {"data": result.data}
        if result.errors:
            reply["errors"] = [_describe(error) for error in result.errors]
        # graphql-core's objects refer to one another, and would keep all that was read until cycles are collected.
        vars(request).pop("snapshot", None)
        for cause in filter(None, (problem.original_error for problem in result.errors or ())):
            clear_frames(cause.__traceback__)
        if request.warnings:
            reply["extensions"] = {"warnings": request.warnings}
        return reply

    def _read(self, query: str) -> gql.DocumentNode:
        try:
            document = gql.parse(query, max_tokens=limits.TOKENS)
            limits.check_size(document)
            errors = gql.validate(self.schema, document, max_errors=10)
        except gql.GraphQLError as error:
            errors = [error]
        if [error.message for error in errors] == ["Validation aborted."]:
            raise OapError("the query repeats its fields too often to be checked")
        if errors:
            raise OapError(*errors)
        return document


def _long(value: Any) -> int:
    if isinstance(value, bool | float) or not -(2**63) <= int(value) < 2**63:
        raise gql.GraphQLError(f"{value!r} is not a 64-bit integer")
    return int(value)


def _resolve_root(resolver: Resolver, _: None, info: gql.GraphQLResolveInfo[Request], **arguments: Any) -> Any:
    info.context.check_time()
    return resolver(info.context, **{k: v for k, v in arguments.items() if k not in _IGNORED_ARGUMENTS})


def _describe(error: gql.GraphQLError | str) -> Mapping[str, Any]:
    if isinstance(error, str):
        return {"message": error}
    if error.path and not isinstance(error.original_error, OapError | gql.GraphQLError | None):
        log.error("Query field %s failed", error.path[0], exc_info=error.original_error)
        return {**error.formatted, "message": "internal error; the server's log has the cause"}
    return error.formatted
