"""Who may read the pages: only a browser on this machine that was given the secret address.

The secret is the first part of every path, and never a cookie. A browser sends a host's cookies to all its ports, so
another local user's server could collect one.
"""

import re
import secrets

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

# Any port will do, since an SSH tunnel may change it.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def guard(token: str) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A site can point its own name at 127.0.0.1, and the browser would then take us for that site.
        if not _LOOPBACK_HOST.fullmatch(request.headers.get(hdrs.HOST, "")):
            raise web.HTTPForbidden(text="shunter ui answers only to 127.0.0.1 and localhost.\n")
        if _is_from_another_site(request):
            raise web.HTTPForbidden(text="shunter ui does not answer other sites.\n")
        given = request.rel_url.raw_path.removeprefix("/").partition("/")[0]
        if not (given.isascii() and secrets.compare_digest(given, token)):
            raise web.HTTPForbidden(text="Use the whole address that shunter ui printed. It changes at each start.\n")
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, ["GET", "HEAD"], text="shunter ui is read-only.\n")
        return await handler(request)

    return check


def _is_from_another_site(request: web.Request) -> bool:
    """A link from elsewhere may open a tab, as the file behind `--open` does. Whoever links cannot read that tab."""
    headers, own = request.headers, f"http://{request.host}"
    if headers.get(hdrs.ORIGIN, own) != own:
        return True
    # Another port of this host counts as "same-site".
    foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    return foreign and headers.get("Sec-Fetch-Dest") != "document"


async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
