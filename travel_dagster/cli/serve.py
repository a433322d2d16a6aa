"""`travel-dagster serve`."""

import logging
import os
import secrets
import socket
import sys
from contextlib import suppress
from pathlib import Path

import click

from travel_dagster.cli import PROJECT
from travel_dagster.errors import TravelError, require_extra

MIN_TOKEN_LENGTH = 16
SWITCH_INTERVAL_SECONDS = 0.0005
"""A request retakes the GIL after each of about 100 kernels. With the default of 5 ms, a busy
thread, such as the debug page's, could delay it enough to open a circuit breaker."""


@click.command()
@PROJECT
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0 takes a free port.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Any address but loopback needs TRAVEL_DAGSTER_TOKEN.",
)
def serve(project: Path, port: int, host: str) -> None:
    """Answer HTTP requests from the current release, and log them for the next."""
    require_extra(
        "serve", "Serving", "fastapi", "fastapi_offline", "uvicorn", "redis", "prometheus_client"
    )
    import uvicorn

    from travel_dagster.config.service import TOKEN_VARIABLE
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.service.access import is_loopback
    from travel_dagster.service.app import create_app
    from travel_dagster.service.service import Service

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not is_loopback(host) and len(token or "") < MIN_TOKEN_LENGTH:
        raise TravelError(
            f"Other machines could reach {host}. Set {TOKEN_VARIABLE} to a secret of "
            f"{MIN_TOKEN_LENGTH} characters or more, which callers then send as "
            "`Authorization: Bearer TOKEN`."
        )
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("travel_dagster").setLevel(logging.INFO)
    service = Service(ProjectFolder(project))
    listener = _open_listener(host, port)
    url_host = f"[{host}]" if ":" in host else host
    url = f"http://{url_host}:{listener.getsockname()[1]}"
    debug_token = secrets.token_urlsafe()
    click.echo(f"Serving release {service.state.release.name} at {url} (see /docs and /debug).")
    if not token:
        click.echo(f"To debug a user's lists, open {url}/debug?token={debug_token}")
    app = create_app(service, token, debug_token)
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    config = uvicorn.Config(
        app, lifespan="on", log_level="warning", access_log=False, proxy_headers=False
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TravelError(
            f"Cannot listen: {error.strerror}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
