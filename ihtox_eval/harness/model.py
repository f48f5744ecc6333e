"""A model that lm-eval loads for one of our commands, and what a results file must say of it."""

import contextlib
import functools
import hashlib
import inspect
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from lm_eval.loggers.utils import add_env_info, add_tokenizer_info
from lm_eval.models.huggingface import HFLM

from ihtox_eval.errors import InputError
from ihtox_eval.harness.engines import engine_for
from ihtox_eval.harness.loading import default_device, load_model, model_class
from ihtox_eval.harness.registration import MODEL_NAME

PERPLEXITY_WINDOW = 1024
_DEFAULT_BATCH_SIZE = 16
_CLOCK_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])([^"'\\]*)\1\s*\)""")


class LmEvalModel:
    def __init__(self, backend: str, model: str, arguments: Mapping[str, Any]) -> None:
        kind = model_class(backend)
        self.arguments = {_model_argument(kind): model, **_defaults(kind, arguments), **arguments}
        # Starting as the baseline leaves head detection to the variants that need it.
        baseline = {"schedule": "none"} if backend == MODEL_NAME else {}
        self.lm = load_model(backend, self.arguments | baseline)
        if self.lm.world_size > 1:  # the suite shares out the work itself
            self.lm._rank, self.lm._world_size = 0, 1
        self.engine = engine_for(self.lm)

    def info(self) -> dict[str, Any]:
        """lm-eval's record of the model, for the `config` of a results file."""
        return dict(self.lm.get_model_info()) if hasattr(self.lm, "get_model_info") else {}

    def results_fields(self, is_chat: bool) -> dict[str, Any]:
        """What lm-eval records of the tokenizer, the template and the environment."""
        fields = {"chat_template": self.lm.chat_template(True) if is_chat else None}
        add_tokenizer_info(fields, self.lm)
        return fields | _environment()

    def identity(self) -> dict[str, Any]:
        """What a result depends on beside the arguments."""
        tokenizer: Any = getattr(self.lm, "tokenizer", None)
        tokens = sorted(tokenizer.get_vocab().items()) if hasattr(tokenizer, "get_vocab") else []
        fingerprint = (self.engine.describe() or {}).get("fingerprint")
        identity = {
            "weights": fingerprint or self._stock_weights(),
            "tokenizer_sha": _digest([tokens, getattr(tokenizer, "chat_template", None)]),
        }
        if isinstance(self.lm, HFLM):
            identity["device"] = self.lm.device.type
            identity["dtype"] = str(self.lm.model.dtype).removeprefix("torch.")
        return identity

    def _stock_weights(self) -> str:
        """The hub's commit, or the sizes and times of local files. An API tells nothing."""
        info = self.info()
        marks = [info.get("peft_sha"), info.get("model_sha")]
        for key in ("pretrained", "model", "peft", "delta"):
            if key in self.arguments and (path := Path(str(self.arguments[key]))).exists():
                files = [path] if path.is_file() else sorted(filter(Path.is_file, path.iterdir()))
                marks += [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        return _digest(marks)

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

    @contextlib.contextmanager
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


@functools.cache
def _environment() -> dict[str, Any]:
    """Listing it takes seconds."""
    environment: dict[str, Any] = {}
    add_env_info(environment)
    return environment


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
