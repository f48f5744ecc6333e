"""The one rule for which arguments are secret, and keeping them out of files and messages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_SECRET = re.compile(
    r"(.*[_-])?(token|auth|authorization|bearer|cookies?|credentials?|sig|signature|passwd|pwd)"
    r"|.*(key|secrets?|password|headers?|api_?keys)",
    re.IGNORECASE,
)
# Tokens of a vocabulary, which change what a model writes.
_VOCABULARY = re.compile(r"(.*_)?(bos|eos|eot|pad|unk|sep|prefix|start|end|stop|per)_token")
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_QUERY_START = re.compile(r"(://[^?&\s]*)&")
_IN_ADDRESS = re.compile(r"(?<=://)([^/?#\s]*)@|[?&]([\w-]+)=([^&#\s]*)")
_SHORTEST = 6  # replacing a shorter secret would garble a message, and give the secret away


def is_secret(name: str) -> bool:
    """Whether an argument of this name holds a credential."""
    name = _CAMEL.sub("_", name).lower()
    return bool(_SECRET.fullmatch(name)) and not _VOCABULARY.fullmatch(name)


def without_secrets(value: Any) -> Any:
    """A copy with no secret argument at any depth, and no password or key in an address."""
    if isinstance(value, Mapping):
        return {k: without_secrets(v) for k, v in value.items() if not is_secret(str(k))}
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    if isinstance(value, str) and "://" in value:
        rest = _IN_ADDRESS.sub(lambda m: m[0] if m[2] and not is_secret(m[2]) else "", value)
        return value if rest == value else _QUERY_START.sub(r"\1?", rest)
    return value


def redacted(message: str, arguments: Mapping[str, Any]) -> str:
    """`message` without the secrets among `arguments`: servers and libraries may quote them."""
    for secret in sorted(_secrets(arguments), key=len, reverse=True):
        message = message.replace(secret, "***") if len(secret) >= _SHORTEST else message
    return str(without_secrets(message))


def _secrets(value: Any, is_inside: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets(inner, is_inside or is_secret(str(name)))
    elif isinstance(value, list):
        yield from (secret for item in value for secret in _secrets(item, is_inside))
    elif is_inside:
        yield from str(value).split()[-1:]  # without a scheme such as "Bearer"
    elif isinstance(value, str):
        for user, name, given in _IN_ADDRESS.findall(value):
            yield user.rpartition(":")[2] or (given if is_secret(name) else "")
