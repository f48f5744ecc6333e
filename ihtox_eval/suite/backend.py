"""The model of a run: a server that we ask ourselves, or a model that lm-eval loads."""

import functools
import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from ihtox_eval.engines.base import Engine
from ihtox_eval.engines.server import TRANSPORT_ARGUMENTS, ServerEngine
from ihtox_eval.errors import InputError, require_whole_install
from ihtox_eval.harness.loading import model_class
from ihtox_eval.harness.registration import MODEL_NAME, SERVED_NAME
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.messages import say
from ihtox_eval.remedies.settings_file import warn_of_other_weights
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.results_file import sha256
from ihtox_eval.suite.variants import settings_files

if TYPE_CHECKING:
    from ihtox_eval.harness.model import LmEvalModel

FEWSHOT_SEED = 1234  # lm-eval's default


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse settings that would be ignored or would mislabel a run, before the model loads."""
    if clash := [key for key in arguments if key in (*Variant.model_fields, "settings")]:
        raise InputError(f"{clash[0]} belongs to a variant: set it in a YAML file for --variants.")
    if clash := [key for key in arguments if key in ("pretrained", "model")]:
        raise InputError(f"Remove {clash[0]} from --model-args: the model is the first argument.")


def choose_backend(
    name: str, base_url: str | None, arguments: Mapping[str, Any] | None
) -> tuple[str, dict[str, Any]]:
    """The backend's name and its arguments. An address alone selects `ihtox-served`."""
    check_arguments(arguments := dict(arguments or {}))
    if base_url is not None:
        name, arguments["base_url"] = SERVED_NAME if name == MODEL_NAME else name, base_url
    if name != SERVED_NAME:
        require_whole_install("A model that is not behind --base-url")
    return name, arguments


def library_versions(backend: str) -> dict[str, str]:
    """Of those that a result on this backend depends on."""
    names = () if backend == SERVED_NAME else ("lm-eval", "transformers", "torch")
    return {"ihtox-eval": version("ihtox-eval").partition("+")[0]} | {n: version(n) for n in names}


class Backend:
    engine: Engine
    loaded: "LmEvalModel | None" = None

    def __init__(self, name: str, model: str, arguments: Mapping[str, Any]) -> None:
        say(f"asking the server for {model}" if "base_url" in arguments else f"loading {model}")
        self.name = name
        self.given = {"model": model, **arguments}  # with any secrets, so never stored or shown
        if name == SERVED_NAME:
            self.engine = ServerEngine(**self.given)
        else:
            from ihtox_eval.harness.model import LmEvalModel

            self.loaded = LmEvalModel(name, model, arguments)
            self.given, self.engine = self.loaded.arguments, self.loaded.engine
        self.arguments: dict[str, Any] = without_secrets(self.given)
        self.engine.share_starts()

    @functools.cached_property
    def lm(self) -> Any:
        """As an lm-eval model, which its stock benchmarks need."""
        return self.loaded.lm if self.loaded else model_class(SERVED_NAME)(engine=self.engine)

    def identity(self) -> dict[str, Any]:
        """Everything about the model that a result depends on."""
        arguments = {k: v for k, v in self.arguments.items() if k not in TRANSPORT_ARGUMENTS}
        identity = {"backend": self.name, **arguments}
        if self.loaded:
            identity |= self.loaded.identity()
        elif ran := self.engine.describe():
            identity |= {"weights": ran["fingerprint"], "server": ran["server"]}
        if identity.get("dtype") == "float32":  # in other types, batching flips near-ties
            identity.pop("batch_size", None)
        return identity

    def results_fields(self, label: Mapping[str, Any], is_chat: bool) -> dict[str, Any]:
        """What a results file says of the model, and of the variant that it has run under."""
        arguments, ran = self.arguments, self.engine.describe()
        config = {
            "model": self.name,
            "model_args": arguments,
            **({"ihtox": ran} if ran else {}),
            **(self.loaded.info() if self.loaded else {}),
            "batch_size": arguments.get("batch_size"),
            "device": arguments.get("device"),
            "limit": None,
            "gen_kwargs": None,
            "fewshot_seed": FEWSHOT_SEED,
            "ihtox_suite": {**label, "chat_template": is_chat},
        }
        fields = self.loaded.results_fields(is_chat) if self.loaded else {"chat_template": ""}
        keys = ("peft", "delta", "pretrained", "model")
        name = str(next(arguments[key] for key in keys if key in arguments))
        return fields | {
            "config": config,
            "model_source": self.name,
            "model_name": name,
            "model_name_sanitized": re.sub(r'["<>:/|\\?*\[\]]+', "__", name),
            "system_instruction": None,
            "system_instruction_sha": None,
            "fewshot_as_multiturn": is_chat,
            "chat_template_sha": sha256(template)
            if (template := fields["chat_template"])
            else None,
        }

    def warn_of_other_weights(self, variants: Mapping[str, Variant]) -> None:
        """A settings file lists the heads of the model that it was tuned on."""
        for path in settings_files(variants) if self.name == MODEL_NAME else ():
            warn_of_other_weights(path, self.identity()["weights"])

    def describe(self, variant: Variant) -> dict[str, Any]:
        """A variant's settings and the heads they resolve to, since a head file can change."""
        detects = variant.descaling.is_on and variant.descaling.heads in ("auto", "random")
        if detects and variant != self.engine.variant:
            say("choosing the heads (detection runs once for a model, then it is cached)")
        self.engine.switch(variant)
        heads = (self.engine.describe() or {}).get("heads", [])
        return variant.model_dump(mode="json") | {"resolved_heads": heads}
