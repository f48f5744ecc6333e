"""`ihtox guard`: the guard as a proxy in front of a server."""

import logging
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer

from ihtox_eval.errors import InputError
from ihtox_eval.messages import say

_EXTRA = ("aiohttp", "prometheus_client")


def command(
    upstream: Annotated[str, typer.Option(help="The server, such as http://localhost:8000/v1.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8001,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    settings: Annotated[Path | None, typer.Option(help="A file from `ihtox tune`.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="One setting.")
    ] = None,
    observe: Annotated[
        bool, typer.Option("--observe", help="Count stuck replies, and change nothing.")
    ] = False,
    hold_calls: Annotated[
        bool,
        typer.Option("--hold-calls", help="Stream tool calls only when whole, to allow a retry."),
    ] = False,
    probe: Annotated[
        bool, typer.Option(help="Test that the server continues a reply before relying on it.")
    ] = True,
    timeout: Annotated[
        float, typer.Option(min=0.01, help="Seconds for which the server may send nothing.")
    ] = 600,
    max_body: Annotated[float, typer.Option(min=0.001, help="The largest request, in MiB.")] = 32,
) -> None:
    """Serve an OpenAI-compatible proxy that repairs stuck replies, and leaves the others alone."""
    if missing := [name for name in _EXTRA if not find_spec(name)]:
        raise InputError(f'The proxy needs {missing[0]}. Run: pip install "ihtox-eval[proxy]"')
    from ihtox_eval.proxy.app import listen, serve
    from ihtox_eval.proxy.options import Options, upstream_of, variant_of

    root, variant = upstream_of(upstream), variant_of(settings, assignments or ())
    options = Options(root, variant, observe, hold_calls, probe, timeout, int(max_body * 2**20))
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if root.split("/")[2] in (f"{name}:{port}" for name in (host, "localhost", "127.0.0.1")):
            raise InputError("--upstream is the proxy itself. Choose another --port.")
        name = f"[{address}]" if ":" in address else address
        say(f"{'Observing' if observe else 'Guarding'} {root} at http://{name}:{port}/v1")
        if not ip_address(address).is_loopback:
            say("Other machines can reach it, and it has no TLS and checks no key of its own.")
        logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
        serve(options, listener)
