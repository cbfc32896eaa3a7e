"""Viser's server, on exactly the port that was asked for, and only for its own page."""

from __future__ import annotations

import io
import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from http import HTTPStatus
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import viser
import websockets.asyncio.server

from cityvg_ros.errors import CityVGError, InputError

# The browser itself keeps the page from reaching any other origin, and other pages from framing it.
POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; connect-src 'self' data: blob: ws://{0} wss://{0}; "
    "frame-ancestors 'none'; form-action 'none'"
)


class _Unshared(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """Do nothing, where viser would open a tunnel to a public relay."""


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"--port {port}: expected 0 to 65535")
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r}: not an address or a known name") from error
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise InputError(f"cannot serve on {host} port {port}: {cause}; choose another --port or --host") from error


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = "localhost" if ipaddress.ip_address(host).is_unspecified else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


@contextmanager
def serving(listener: socket.socket, host: str) -> Iterator[viser.ViserServer]:
    """Viser has no option for a bound socket or a check of requests, so its one call of `serve` is given both."""
    serve, port = websockets.asyncio.server.serve, listener.getsockname()[1]

    def guarded(handler: Any, _host: str, _port: int, process_request: Any, **options: Any) -> Any:
        def process(connection: Any, request: Any) -> Any:
            hosts = request.headers.get_all("Host")
            if problem := refusal(hosts, request.headers.get_all("Origin"), host):
                return connection.respond(HTTPStatus.FORBIDDEN, f"{problem}\n")
            if response := process_request(connection, request):
                response.headers["Content-Security-Policy"] = POLICY.format(hosts[0])
            return response

        return serve(handler, sock=listener, process_request=process, **options)

    with patch.object(websockets.asyncio.server, "serve", guarded), redirect_stdout(io.StringIO()):
        server = _Unshared("127.0.0.1", 0, "cityvg", verbose=False)
    try:
        if server.get_port() != port:
            raise CityVGError(f"viser {viser.__version__} cannot be kept to its port; install viser 1.1")
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()


def refusal(hosts: list[str], origins: list[str], served: str) -> str:
    """Say why a request is refused, or nothing. This guards against cross-site websockets and DNS rebinding."""
    name = ""
    with suppress(ValueError):
        name = (urlsplit(f"//{hosts[0]}").hostname or "") if len(hosts) == 1 else ""
    machine = socket.gethostname().lower()
    if name not in ("localhost", served.lower(), machine, f"{machine}.local"):
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return "Open the viewer by its IP address, or start it with this name as --host."
    if any(origin not in (f"http://{hosts[0]}", f"https://{hosts[0]}") for origin in origins):
        return "Only the viewer's own page may use it."
    return ""
