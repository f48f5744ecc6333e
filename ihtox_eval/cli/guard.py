"""`ihtox guard`: the guard as a proxy in front of a server."""

from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

import typer

from ihtox_eval.errors import InputError
from ihtox_eval.messages import say

_EXTRA = ("aiohttp", "prometheus_client")


def _option(flag: str, text: str, **more: Any) -> Any:
    """Each option can also come from the environment: --max-body from IHTOX_MAX_BODY."""
    variable = "IHTOX_" + flag.partition("/")[0][2:].upper().replace("-", "_")
    return typer.Option(flag, help=text, envvar=variable, **more)


def command(
    upstream: Annotated[
        str, _option("--upstream", "The server, such as http://localhost:8000/v1.")
    ],
    port: Annotated[int, _option("--port", "0 takes a free one.", min=0, max=65535)] = 8001,
    host: Annotated[str, _option("--host", "The address to listen on.")] = "127.0.0.1",
    settings: Annotated[Path | None, _option("--settings", "A file from `ihtox tune`.")] = None,
    assignments: Annotated[
        list[str] | None, _option("--set", "One setting.", metavar="NAME=VALUE")
    ] = None,
    observe: Annotated[
        bool, _option("--observe", "Count stuck replies, and change nothing.")
    ] = False,
    hold_calls: Annotated[
        bool, _option("--hold-calls", "Stream tool calls only when whole, to allow a retry.")
    ] = False,
    fallback: Annotated[
        str | None,
        _option("--fallback", "The server's model for a reply that stays stuck.", metavar="MODEL"),
    ] = None,
    probe: Annotated[
        bool,
        _option(
            "--probe/--no-probe", "Test that the server continues a reply before relying on it."
        ),
    ] = True,
    timeout: Annotated[
        float, _option("--timeout", "Seconds for which the server may send nothing.", min=0.01)
    ] = 600,
    max_body: Annotated[
        float, _option("--max-body", "The largest request, in MiB.", min=0.001)
    ] = 32,
    transcript: Annotated[
        Path | None, _option("--transcript", "Keep requests and replies in this file.")
    ] = None,
    workers: Annotated[int, _option("--workers", "Processes to serve with.", min=1, max=256)] = 1,
    drain: Annotated[
        float, _option("--drain", "Seconds that requests get to finish after SIGTERM.", min=0)
    ] = 25,
) -> None:
    """Serve a proxy that repairs stuck replies, and leaves the others alone."""
    if missing := [name for name in _EXTRA if not find_spec(name)]:
        raise InputError(f'The proxy needs {missing[0]}. Run: pip install "ihtox-eval[proxy]"')
    from ihtox_eval.proxy.options import Options, upstream_of, variant_of
    from ihtox_eval.proxy.serving import listen, serve
    from ihtox_eval.proxy.transcript import check_transcript

    if fallback and "://" in fallback:
        raise InputError("--fallback takes the name of a model on --upstream, and no address.")
    options = Options(
        upstream=(root := upstream_of(upstream)),
        variant=variant_of(settings, assignments or ()),
        observe=observe,
        hold_calls=hold_calls,
        fallback=fallback,
        probe=probe,
        timeout=timeout,
        max_body=int(max_body * 2**20),
        transcript=transcript,
        workers=workers,
        drain=drain,
    )
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if root.split("/")[2] in (f"{name}:{port}" for name in (host, "localhost", "127.0.0.1")):
            raise InputError("--upstream is the proxy itself. Choose another --port.")
        if transcript:
            check_transcript(transcript)
        name = f"[{address}]" if ":" in address else address
        say(f"{'Observing' if observe else 'Guarding'} {root} at http://{name}:{port}/v1")
        if not ip_address(address).is_loopback:
            say("Other machines can reach it, and it has no TLS and checks no key of its own.")
        raise typer.Exit(serve(options, listener))
