"""Maps exceptions to HTTP status codes and `ErrorResponse` bodies."""

from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from streamer.errors import InvalidEvent, StreamerError
from streamer.model.messages import encode_message
from streamer.service.errors import (
    IdempotencyKeyReusedError,
    OverloadedError,
    ServiceUnavailableError,
)
from streamer.service.http.endpoint import JSON_TYPE
from streamer.service.http.responses import ErrorResponse

HANDLED_ERRORS = (HTTPException, StreamerError, ClientDisconnect)


async def handle_error(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return _make_response(error.status_code, ErrorResponse(error.detail), error.headers)
        case InvalidEvent():
            return _make_response(400, ErrorResponse(str(error), error.position, error.field))
        case OverloadedError() | ServiceUnavailableError():
            status_code = 429 if isinstance(error, OverloadedError) else 503
            return _make_response(
                status_code, ErrorResponse(str(error)), {"Retry-After": str(error.retry_after)}
            )
        case IdempotencyKeyReusedError():
            return _make_response(422, ErrorResponse(str(error)))
        case _:
            return _make_response(400, ErrorResponse(str(error)))


def _make_response(
    status_code: int, body: ErrorResponse, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encode_message(body), status_code, headers, JSON_TYPE)
