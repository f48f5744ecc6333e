"""What the proxy is started with, checked before it listens."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ihtox_eval.errors import InputError
from ihtox_eval.io.server import api_root
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.settings_file import resolve_variant
from ihtox_eval.remedies.variant import Variant


@dataclass(frozen=True)
class Options:
    upstream: str
    """The address that /chat/completions follows."""
    variant: Variant
    observe: bool = False
    hold_calls: bool = False
    fallback: str | None = None
    """A model of the same server."""
    probe: bool = True
    timeout: float = 600
    max_body: int = 32 * 2**20
    transcript: Path | None = None
    workers: int = 1
    drain: float = 25
    """Seconds that requests get to finish after a signal to stop."""


def upstream_of(url: str) -> str:
    try:
        parts = urlsplit(root := api_root(url))
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise InputError("--upstream must be an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "--upstream takes no password and no query. Clients send their own, and the proxy "
            "passes them on."
        )
    return root


def variant_of(settings: Path | None, assignments: Sequence[str]) -> Variant:
    """The guard, unless these choose the retry, with any penalties that servers have."""
    if not all("=" in assignment for assignment in assignments):
        raise InputError("--set takes NAME=VALUE, such as guard_rewinds=2.")
    given: dict[str, object] = {k: v for k, _, v in (a.partition("=") for a in assignments)}
    stored = resolve_variant(settings, {}).remedies if settings else {}
    if "retries" not in given and "retry" not in stored:
        given = {"guard": True} | given
    variant = resolve_variant(settings, given)
    for name, remedy in variant.remedies.items():
        if not (remedy.on_servers or Ability.CONTINUING in remedy.needs):
            need = next(iter(remedy.needs), "edit text that it has streamed")
            raise InputError(
                f"The settings use {name}, and a proxy cannot {need}. Remove it, or tune with "
                "--base-url, which tries only what a server can run."
            )
    if Ability.CONTINUING not in variant.needs:
        raise InputError("The settings turn the guard off. To change no reply, use --observe.")
    return variant
