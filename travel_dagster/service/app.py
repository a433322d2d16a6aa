"""The HTTP routes."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated

from fastapi import Body, FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json

from travel_dagster.config.service import TOKEN_VARIABLE
from travel_dagster.core.registry import PluginError
from travel_dagster.errors import TravelError
from travel_dagster.service.access import AccessMiddleware, matches_token
from travel_dagster.service.availability import add_availability_route
from travel_dagster.service.debug import render_debug_page
from travel_dagster.service.fast_path import FastPathMiddleware
from travel_dagster.service.messages import (
    ErrorResponse,
    EventBatch,
    EventsResponse,
    HealthResponse,
    RecommendRequest,
    RecommendResponse,
    format_validation_error,
)
from travel_dagster.service.service import Service

NO_TELEMETRY = dict.fromkeys(
    ("tracing", "metrics", "logs", "operation_spans", "auto_configure"), False
)
DEBUG_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    # The page can hold a user's data, and its URL a token.
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}
EXAMPLE_EVENT = {"user_id": "u1", "item_id": "beijing-0", "event_type": "view", "event_id": "e-1"}
TOKEN_SCHEME = HTTPBearer(
    scheme_name="token", description=f"The value of {TOKEN_VARIABLE}, if set.", auto_error=False
)
"""Declares the token in the OpenAPI schema. `AccessMiddleware` enforces it."""


def create_app(service: Service, token: str | None, debug_token: str) -> FastAPI:
    """Return the ASGI application of `service`.

    Args:
        service: What answers the requests.
        token: Required on every route but /health. Without it, only local requests are served.
        debug_token: Without `token`, the URL parameter that lets /debug show a user's data.
    """

    @asynccontextmanager
    async def run_service(_: FastAPI) -> AsyncIterator[None]:
        with service.run_background_tasks():
            yield

    app = FastAPIOffline(
        title="travel-dagster",
        version=version("travel-dagster"),
        lifespan=run_service,
        redoc_url=None,
        responses={"4XX": {"model": ErrorResponse, "description": "The cause and the fix."}},
        telemetry=NO_TELEMETRY,
    )
    app.add_middleware(FastPathMiddleware, service=service)
    app.add_middleware(
        AccessMiddleware,
        token=token,
        max_body_bytes=service.config.max_body_bytes,
        metrics=service.metrics,
    )

    @app.get("/health")
    async def get_health(request: Request) -> HealthResponse:
        """Return 200 while lists can be served. Only authorized callers see the problems."""
        health = service.get_health()
        return health if request.scope["authorized"] else health.model_copy(update={"problems": []})

    # Every route from here on declares the token.
    app.router.dependencies.append(Security(TOKEN_SCHEME))

    @app.post("/recommend", response_model=RecommendResponse)
    async def recommend(body: RecommendRequest | None = None) -> Response:
        """Return one list, from the current release and the visitor's latest events."""
        response = await service.recommend(body or RecommendRequest())
        return Response(to_json(response), media_type="application/json")

    @app.post("/events")
    def record_events(
        events: Annotated[EventBatch, Body(examples=[[EXAMPLE_EVENT]])],
    ) -> EventsResponse:
        """Record one event, an array of events, or `{"events": [...]}`.

        They are on disk, and affect lists, before the response is sent.
        """
        return service.record_events(events)

    add_availability_route(app, service)

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Return the metrics in the text format of Prometheus."""
        text = service.render_metrics()
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    @app.get("/debug", response_class=HTMLResponse)
    def get_debug_page(request: Request) -> HTMLResponse:
        """Return a page that shows how a list is built."""
        form = dict(request.query_params)
        has_token = bool(token) or matches_token(form.get("token", "").encode(), debug_token)
        page, status_code = render_debug_page(service, form, allow_user_data=has_token)
        return HTMLResponse(page, status_code, DEBUG_PAGE_HEADERS)

    @app.get("/", include_in_schema=False)
    async def redirect_to_debug_page() -> RedirectResponse:
        return RedirectResponse("debug")

    @app.exception_handler(TravelError)
    async def handle_caller_error(_: Request, error: TravelError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(PluginError)
    async def handle_plugin_error(_: Request, error: PluginError) -> JSONResponse:
        """A failing filter cannot be left out, because the list could then break its rule."""
        return JSONResponse({"detail": str(error)}, 500)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_body(request: Request, error: RequestValidationError) -> JSONResponse:
        if "json" not in request.headers.get("content-type", ""):
            detail = "Send JSON, with the header `Content-Type: application/json`."
            return JSONResponse({"detail": detail}, 415)
        return JSONResponse({"detail": format_validation_error(error.errors())}, 422)

    @app.exception_handler(sqlite3.Error)
    async def handle_journal_error(_: Request, error: sqlite3.Error) -> JSONResponse:
        detail = f"Nothing was recorded ({error}). Try again."
        return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})

    return app
