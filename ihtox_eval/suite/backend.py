"""The one loaded model, and what the suite must know about it on any lm-eval backend."""

import hashlib
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from lm_eval.models.huggingface import HFLM

from ihtox_eval.engines import engine_for
from ihtox_eval.engines.server import ServerEngine
from ihtox_eval.errors import InputError
from ihtox_eval.harness.loading import default_device, load_model, model_class
from ihtox_eval.harness.registration import MODEL_NAME, SERVED_NAME
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.messages import say
from ihtox_eval.remedies.settings_file import warn_of_other_weights
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.presets import PERPLEXITY_WINDOW
from ihtox_eval.suite.variants import settings_files

_DEFAULT_BATCH_SIZE = 16
# These may change, so that a resumed run gets through.
_HASTE = ("num_concurrent", "max_retries", "timeout", "probe")
_CLOCK_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])([^"'\\]*)\1\s*\)""")


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse settings that would be ignored or would mislabel a run, before the model loads."""
    if clash := [key for key in arguments if key in (*Variant.model_fields, "settings")]:
        raise InputError(f"{clash[0]} belongs to a variant: set it in a YAML file for --variants.")
    if clash := [key for key in arguments if key in ("pretrained", "model")]:
        raise InputError(f"Remove {clash[0]} from --model-args: the model is the first argument.")


def choose_backend(
    name: str, base_url: str | None, arguments: Mapping[str, Any] | None
) -> tuple[str, dict[str, Any]]:
    """The lm-eval model and its arguments. An address alone selects `ihtox-served`."""
    check_arguments(arguments := dict(arguments or {}))
    if base_url is None:
        return name, arguments
    return SERVED_NAME if name == MODEL_NAME else name, arguments | {"base_url": base_url}


class Backend:
    def __init__(self, name: str, model: str, arguments: Mapping[str, Any]) -> None:
        say(f"asking the server for {model}" if "base_url" in arguments else f"loading {model}")
        kind = model_class(name)
        self.name = name
        given = {_model_argument(kind): model, **_defaults(kind, arguments)}
        given |= arguments
        self.given = given  # with any secrets, so never to be stored or shown
        self.arguments: dict[str, Any] = without_secrets(given)
        # Starting as the baseline leaves head detection to the variants that need it.
        self.lm = load_model(name, given | ({"schedule": "none"} if name == MODEL_NAME else {}))
        if self.lm.world_size > 1:  # the suite shares out the work itself
            self.lm._rank, self.lm._world_size = 0, 1
        self.engine = engine_for(self.lm)
        self.engine.share_starts()

    @property
    def is_recognized_by_answers(self) -> bool:
        """A server may run other weights under the same name and path."""
        return isinstance(self.engine, ServerEngine) and getattr(self.lm, "probe", True)

    def start_of_answer(self, prompt: str) -> str:
        assert isinstance(self.engine, ServerEngine)
        return self.engine.start_of_answer(prompt)

    def identity(self) -> dict[str, Any]:
        """Everything about the model that a result depends on."""
        info = self.info()
        identity = {"backend": self.name, **self.arguments}
        identity["weights"] = info.get("ihtox", {}).get("fingerprint") or self._stock_weights(info)
        if server := info.get("ihtox", {}).get("server"):
            identity["server"] = server
        for name in _HASTE:
            identity.pop(name, None)
        identity["tokenizer_sha"] = self._tokenizer_digest()
        if isinstance(self.lm, HFLM):
            identity["device"] = self.lm.device.type
            identity["dtype"] = str(self.lm.model.dtype).removeprefix("torch.")
            if identity["dtype"] == "float32":  # in other types, batching flips near-ties
                del identity["batch_size"]
        return identity

    def info(self) -> dict[str, Any]:
        """What a results file records of the model, and of the variant that it runs under."""
        info = dict(self.lm.get_model_info()) if hasattr(self.lm, "get_model_info") else {}
        if "ihtox" not in info and not self.engine.variant.is_untouched:
            info["ihtox"] = {"variant": self.engine.variant.model_dump()}
        return info

    def warn_of_other_weights(self, variants: Mapping[str, Variant]) -> None:
        """A settings file lists the heads of the model that it was tuned on."""
        for path in settings_files(variants) if self.name == MODEL_NAME else ():
            warn_of_other_weights(path, self.info()["ihtox"]["fingerprint"])

    def pin_date(self, moment: datetime) -> None:
        """Some chat templates write today's date, and prompts of two days would not pair up."""
        if not (self.engine.has_chat_template and hasattr(self.lm, "chat_template_args")):
            return
        arguments = self.lm.chat_template_args or {}
        try:
            template = self.lm.tokenizer.get_chat_template(arguments.get("chat_template"))
        except ValueError:  # several templates and no default: only the chat tasks need to fail
            return
        # transformers hands a template only plain data, so the function cannot be overridden.
        pinned = _CLOCK_CALL.sub(lambda call: repr(moment.strftime(call[2])), template)
        if pinned != template:
            self.lm.chat_template_args = arguments | {"chat_template": pinned}

    def describe(self, variant: Variant) -> dict[str, Any]:
        """A variant's settings and the heads they resolve to, since a head file can change."""
        detects = variant.descaling.is_on and variant.descaling.heads in ("auto", "random")
        if detects and variant != self.engine.variant:
            say("choosing the heads (detection runs once for a model, then it is cached)")
        self.engine.switch(variant)
        return variant.model_dump(mode="json") | {
            "resolved_heads": self.info().get("ihtox", {}).get("heads", [])
        }

    @contextmanager
    def perplexity_window(self) -> Iterator[None]:
        lm = self.lm
        limit = "max_length" if "max_length" in vars(lm) else "_max_length"
        if getattr(lm, "max_length", 0) < PERPLEXITY_WINDOW or limit not in vars(lm):
            raise InputError(
                f"Perplexity needs a window of {PERPLEXITY_WINDOW} tokens, which this model or "
                "backend cannot give. Leave out wikitext with --tasks."
            )
        changes = {limit: PERPLEXITY_WINDOW}
        if isinstance(lm, HFLM) and isinstance(lm.batch_size_per_gpu, int):
            # A full batch of windows would need gigabytes for its logits.
            changes["batch_size_per_gpu"] = max(1, lm.batch_size_per_gpu // 16)
        before = {key: vars(lm)[key] for key in changes}
        vars(lm).update(changes)
        try:
            yield
        finally:
            vars(lm).update(before)

    def _stock_weights(self, info: Mapping[str, Any]) -> str:
        """The hub's commit, or the sizes and times of local files. An API tells nothing."""
        marks = [info.get("peft_sha"), info.get("model_sha")]
        for key in ("pretrained", "model", "peft", "delta"):
            if key in self.arguments and (path := Path(str(self.arguments[key]))).exists():
                files = [path] if path.is_file() else sorted(filter(Path.is_file, path.iterdir()))
                marks += [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        return _digest(marks)

    def _tokenizer_digest(self) -> str:
        tokenizer: Any = getattr(self.lm, "tokenizer", None)
        vocabulary = (
            sorted(tokenizer.get_vocab().items()) if hasattr(tokenizer, "get_vocab") else []
        )
        return _digest([vocabulary, getattr(tokenizer, "chat_template", None)])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _model_argument(kind: type) -> str:
    """Local backends call the model `pretrained`, APIs call it `model`."""
    for base in kind.__mro__:
        parameters = inspect.signature(vars(base).get("__init__", lambda: None)).parameters
        for name in ("model", "pretrained"):
            if name in parameters:
                return name
    return "model"


def _defaults(kind: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    if not issubclass(kind, HFLM):
        return {}
    device = str(arguments.get("device") or default_device())
    dtype = "float32" if device == "cpu" else "auto"
    return {"device": device, "dtype": dtype, "batch_size": _DEFAULT_BATCH_SIZE}
