"""Bearer token authorization and cross-origin protection."""

import re
from enum import IntEnum
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from streamer.settings.http_settings import HttpSettings, is_loopback


class AccessLevel(IntEnum):
    PUBLIC = 0
    READ = 1
    FULL = 2


def authorize_request(
    headers: Headers, settings: HttpSettings, required_level: AccessLevel
) -> AccessLevel:
    """Return the caller's access level. Raises 401 or 403 if it is below `required_level`."""
    _reject_cross_origin(headers, settings)
    access = _get_access_level(headers, settings)
    if access >= required_level:
        return access
    if access is AccessLevel.READ:
        raise HTTPException(403, "this endpoint requires token; read_token is insufficient")
    raise HTTPException(
        401,
        "the token is missing or invalid; send it as `Authorization: Bearer TOKEN`",
        {"WWW-Authenticate": "Bearer"},
    )


def _get_access_level(headers: Headers, settings: HttpSettings) -> AccessLevel:
    if not settings.token:
        return AccessLevel.FULL
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        for access, token in (
            (AccessLevel.FULL, settings.token),
            (AccessLevel.READ, settings.read_token),
        ):
            if token and compare_digest(credentials.strip().encode(), token.encode()):
                return access
    return AccessLevel.PUBLIC


def _reject_cross_origin(headers: Headers, settings: HttpSettings) -> None:
    """Raise 403 for a request from another origin: any page in a local browser reaches loopback."""
    host = headers.get("host", "").lower()
    # DNS rebinding makes a page same-origin with 127.0.0.1, but it cannot know a token.
    if not settings.token and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
        raise HTTPException(
            403, "the Host header is not a loopback host; set token to serve other hosts"
        )
    origin = headers.get("origin")
    same_origins = f"http://{host}", f"https://{host}"
    is_cross_origin = origin is not None and origin.lower() not in same_origins
    # An image or script tag sends no Origin header, but can start a slow query and time it.
    is_embedded = (
        headers.get("sec-fetch-site") in ("cross-site", "same-site")
        and headers.get("sec-fetch-dest") != "document"
    )
    if is_cross_origin or is_embedded:
        raise HTTPException(403, "cross-origin requests are not allowed")
