"""Authentication and the limit on the size of a request body."""

import base64
import binascii
import hmac
import ipaddress
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from travel_dagster.config.service import TOKEN_VARIABLE
from travel_dagster.service.metrics import Metrics

PROXY_HEADER_PREFIXES = (
    b"forwarded",
    b"x-forwarded-",
    b"x-real-ip",
    b"x-original-",
    b"x-client-ip",
    b"x-envoy-",
    b"via",
    b"cf-connecting-ip",
    b"true-client-ip",
)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def matches_token(credential: bytes, token: str) -> bool:
    return hmac.compare_digest(credential, token.encode())


@dataclass
class AccessMiddleware:
    """Requires `token` if there is one, and otherwise a direct request from this host.

    It sets `scope["authorized"]`, which matters on /health, the only route that is always open.
    """

    app: ASGIApp
    token: str | None
    max_body_bytes: int
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        byte_count = 0

        async def receive_within_limit() -> Message:
            nonlocal byte_count
            message = await receive()
            byte_count += len(message.get("body", b""))
            if byte_count > self.max_body_bytes:
                raise HTTPException(
                    413,
                    f"A body can be at most {self.max_body_bytes:,} bytes. "
                    "Send less, or raise service.max_body_bytes.",
                )
            return message

        async def send_and_count(message: Message) -> None:
            if message.get("status", 0) >= 400:
                self.metrics.errors.labels(message["status"]).inc()
            await send(message)

        error = _validate_token(scope, self.token) if self.token else _validate_local(scope)
        scope["authorized"] = error is None
        # A load balancer's health check has no token.
        app = self.app if error is None or scope["path"] == "/health" else error
        try:
            await app(scope, receive_within_limit, send_and_count)
        except HTTPException as too_large:
            # The fast path reads the body outside FastAPI's exception handlers.
            response = JSONResponse({"detail": too_large.detail}, too_large.status_code)
            await response(scope, receive, send_and_count)


def _validate_token(scope: Scope, token: str) -> JSONResponse | None:
    """Return the error response for a request that lacks `token`."""
    if matches_token(_parse_credential(Headers(scope=scope).get("authorization", "")), token):
        return None
    detail = (
        "Send the header `Authorization: Bearer TOKEN`. "
        "In a browser, give the token as the password."
    )
    return JSONResponse(
        {"detail": detail}, 401, {"WWW-Authenticate": 'Basic realm="travel-dagster"'}
    )


def _validate_local(scope: Scope) -> JSONResponse | None:
    """Return the error response for a request that may come from another host."""
    evidence = _find_proxy_evidence(scope)
    if evidence:
        detail = (
            f"This request seems to come through a proxy: it {evidence}. Start the service with "
            f"{TOKEN_VARIABLE}, and send `Authorization: Bearer TOKEN`."
        )
    # Without this check, a web page could reach the service through DNS rebinding.
    elif not _is_loopback_header(dict(scope["headers"]).get(b"host", b"localhost")):
        detail = f"Call the service as localhost, or start it with {TOKEN_VARIABLE}."
    else:
        return None
    return JSONResponse({"detail": detail}, 403)


def _find_proxy_evidence(scope: Scope) -> str | None:
    for name, _ in scope["headers"]:
        if name.startswith(PROXY_HEADER_PREFIXES):
            return f"has the header {name.decode('latin-1')}"
    # A bare `proxy_pass` in nginx adds no header and rewrites Host, but uses HTTP/1.0.
    return "uses HTTP/1.0" if scope["http_version"] == "1.0" else None


@lru_cache(maxsize=64)
def _is_loopback_header(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode('latin-1')}").hostname or "")
    except ValueError:
        return False


def _parse_credential(authorization_header: str) -> bytes:
    """Return a bearer token, or the password of basic authentication."""
    scheme, _, value = authorization_header.encode("latin-1").partition(b" ")
    if scheme.lower() != b"basic":
        return value.strip()
    try:
        return base64.b64decode(value).partition(b":")[2]
    except binascii.Error:
        return b""
