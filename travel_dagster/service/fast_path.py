"""A shortcut for valid requests to /recommend, which saves half a millisecond in FastAPI."""

from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from travel_dagster.errors import TravelError
from travel_dagster.service.messages import RecommendRequest
from travel_dagster.service.service import Service

JSON_HEADER = (b"content-type", b"application/json")


@dataclass
class FastPathMiddleware:
    """Anything unusual goes on to the route, which also produces every error response."""

    app: ASGIApp
    service: Service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_recommend = scope.get("path") == "/recommend" and scope.get("method") == "POST"
        if not (is_recommend and JSON_HEADER in scope["headers"]):
            await self.app(scope, receive, send)
            return
        first_message = await receive()
        body = await self._answer_message(first_message)
        if body is None:
            unread_messages = [first_message]

            async def receive_again() -> Message:
                return unread_messages.pop() if unread_messages else await receive()

            await self.app(scope, receive_again, send)
            return
        headers = [JSON_HEADER, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer_message(self, message: Message) -> bytes | None:
        """Return the response body, or None unless `message` is a whole and valid request."""
        if message.get("more_body"):
            return None
        try:
            request = RecommendRequest.model_validate_json(message.get("body", b""))
            return to_json(await self.service.recommend(request))
        except (ValidationError, TravelError):
            return None
