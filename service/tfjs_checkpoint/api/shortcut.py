"""Takes one route's requests straight to its function, past FastAPI's routers, which a small save would feel."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from tfjs_checkpoint.api.routing import GuardedRoute


class Shortcut:
    """The function takes the request and the path's parameters, and nothing else. Its route's guard stays before it."""

    def __init__(self, app: ASGIApp, router: APIRouter, function: Callable[..., Coroutine[Any, Any, Response]]) -> None:
        self._app = app
        (self._route,) = (r for r in router.routes if isinstance(r, GuardedRoute) and r.endpoint is function)
        self._handle = self._route.guard(lambda request: function(request, **request.path_params))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match, found = self._route.matches(scope)
        if match is Match.FULL:
            scope.update(found)
            response = await self._handle(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)
