"""What the tasks must know of lm-eval's API clients, and of the server behind them."""

import json
import os
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any

_TIMEOUT_SECONDS = 5


def _server_root(metadata: Mapping[str, Any]) -> str | None:
    """Where an OpenAI-compatible server is, if `base_url` names one."""
    url = str(metadata.get("base_url", "")).rstrip("/")
    if not (url.startswith(("http://", "https://")) and url.endswith("/completions")):
        return None
    return url.removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")


def served_window(metadata: Mapping[str, Any]) -> int | None:
    """The context of one request to llama.cpp, which ends an answer there without an error."""
    if (root := _server_root(metadata)) is None:
        return None
    # The headers that lm-eval sends to the same server.
    key = os.environ.get("OPENAI_API_KEY", "")
    headers = metadata.get("header") or {"Authorization": f"Bearer {key}"}
    try:
        request = urllib.request.Request(f"{root}/props", headers=headers)
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return int(json.load(response)["default_generation_settings"]["n_ctx"]) or None
    except (OSError, HTTPException, ValueError, KeyError, TypeError):  # another kind of server
        return None


def without_empty_stop(settings: dict[str, Any], metadata: Mapping[str, Any]) -> dict[str, Any]:
    """A client that knows no end token sends `"stop": []`, which `transformers serve` refuses."""
    is_chat = str(metadata.get("base_url", "")).rstrip("/").endswith("/chat/completions")
    tokenizer = metadata.get("tokenizer_backend", None if is_chat else "auto")
    has_stop = metadata.get("eos_string") or tokenizer not in (None, "None", "none")
    if _server_root(metadata) is None or has_stop or settings.get("until"):
        return settings
    return {"stop": None} | settings
