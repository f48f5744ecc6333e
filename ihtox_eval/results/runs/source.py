"""One results file of lm-eval 0.4: its fields, its model, and where its samples lie."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.io.reading import read_lines
from ihtox_eval.logs.lm_eval_samples import MAX_LINE_CHARACTERS

TIME_STAMP = re.compile(r"_(\d{4}-\d\d-\d\dT[\d.:-]+)$")
Fields = dict[str, Any]


class MetricConfig(BaseModel):
    metric: str
    aggregation: str | None = None
    higher_is_better: bool | None = None


class TaskConfig(BaseModel, extra="allow"):
    metric_list: list[MetricConfig] | None = None
    output_type: str | None = None
    generation_kwargs: Fields | None = None
    metadata: Fields | list[Any] | None = None


class SampleCount(BaseModel):
    effective: int = Field(ge=0, lt=2**53)


class ClockCount(BaseModel):
    tokens: int = Field(ge=0)
    gated: int = Field(ge=0)


class OurConfig(BaseModel):
    """What our engines add to lm-eval's record of a run."""

    model: str | None = None
    fingerprint: str | None = None
    variant: Fields
    dtype: str | None = None
    decoding: list[Fields] = []
    gated: dict[str, ClockCount] = {}  # by task
    server: Fields | None = None  # what a server said that it runs
    request: Fields = {}  # the fields by which it was told the variant


class SuiteUnit(BaseModel):
    variant: str
    preset: str | None = None
    comparable: bool = True


class RunConfig(BaseModel, protected_namespaces=()):
    model: str | None = None
    model_args: str | Fields | None = None
    model_dtype: str | None = None
    model_sha: str | None = None
    peft_sha: str | None = None
    gen_kwargs: str | Fields | None = None
    limit: float | None = None
    fewshot_seed: int | None = None
    ihtox: OurConfig | None = None
    ihtox_suite: SuiteUnit | None = None


class Results(BaseModel, protected_namespaces=()):
    """The fields that we read. All but `results` are missing from some release."""

    results: dict[str, Fields]
    groups: dict[str, Fields] = {}
    group_subtasks: dict[str, list[str]] = {}
    configs: dict[str, TaskConfig] = {}
    versions: Fields = {}
    shots: Fields = Field(default={}, alias="n-shot")
    higher_is_better: dict[str, dict[str, bool | None]] = {}
    counts: dict[str, SampleCount] = Field(default={}, alias="n-samples")
    task_hashes: dict[str, str] = {}
    config: RunConfig = RunConfig()
    model_name: str | None = None
    chat_template_sha: str | None = None
    system_instruction_sha: str | None = None
    max_length: Any = None
    lm_eval_version: str | None = None
    transformers_version: str | None = None
    pretty_env_info: str | None = None


@dataclass(frozen=True, eq=False)
class Source:
    path: Path
    content: Results

    @property
    def model_arguments(self) -> Fields:
        return dict(without_secrets(as_arguments(self.content.config.model_args)))

    @property
    def decoding_arguments(self) -> Fields:
        return dict(without_secrets(as_arguments(self.content.config.gen_kwargs)))

    @property
    def model(self) -> str:
        config, given = self.content.config, self.model_arguments
        if config.ihtox and config.ihtox.model:
            return config.ihtox.model
        names = [given[key] for key in ("pretrained", "model", "path", "engine") if given.get(key)]
        # lm-eval makes up a random model_name when the arguments hold none.
        name = names[0] if names else config.model or self.content.model_name or "unknown"
        return "+".join(str(part) for part in (name, given.get("peft"), given.get("delta")) if part)

    @property
    def dtype(self) -> str | None:
        config = self.content.config
        dtype = (config.ihtox and config.ihtox.dtype) or config.model_dtype
        return dtype.removeprefix("torch.") if dtype else None

    @property
    def libraries(self) -> dict[str, str | None]:
        torch = re.search(r"PyTorch version: (\S+)", self.content.pretty_env_info or "")
        return {
            "lm-eval": self.content.lm_eval_version,
            "transformers": self.content.transformers_version,
            "torch": torch[1] if torch else None,
        }

    @cached_property
    def suite_folder(self) -> Path | None:
        """The folder of the suite that wrote this file, unless it was moved out of there."""
        folders = self.path.resolve().parents if self.content.config.ihtox_suite else ()
        return next((folder for folder in folders if (folder / "suite.json").is_file()), None)

    def samples_path(self, task: str) -> Path | None:
        if stamp := TIME_STAMP.search(self.path.stem):
            names = [f"samples_{task}_{stamp[1]}.jsonl"]
        else:  # 0.4.0 to 0.4.2, or names with the time taken off
            prefix = re.sub("[/=]", "__", str(self.content.config.model_args or ""))
            names = [f"{prefix}_{task}.jsonl", f"samples_{task}.jsonl"]
        # Looking names up in the listing keeps a task's name from leading out of the folder.
        beside = {path.name: path for path in self.path.parent.glob("*.jsonl*")}
        found = (beside.get(name + suffix) for name in names for suffix in ("", ".gz"))
        return next(filter(None, found), None)


def read_source(path: Path) -> Source:
    try:
        document = json.loads("".join(read_lines(path, MAX_LINE_CHARACTERS)))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}"
        remedy = "Copy the file again, or repeat the run."
        if path.suffix == ".jsonl":
            remedy = "Give the run's folder or its results_*.json, not a samples file."
        raise InputError(f"{path} is cut off or not JSON ({cause}). {remedy}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a results file.") from None
    if not isinstance(document, dict) or not document.get("results"):
        raise InputError(
            f'{path} holds no "results". Give the results_*.json that lm-eval wrote, or its folder.'
        )
    try:
        return Source(path, Results.model_validate(document))
    except ValidationError as error:
        raise InputError.from_validation(f"{path} is not as lm-eval 0.4 writes it", error) from None


def descaled_share(counts: Sequence[ClockCount]) -> float | None:
    tokens = sum(count.tokens for count in counts)
    return sum(count.gated for count in counts) / tokens if tokens else None


def as_arguments(given: str | Fields | None) -> Fields:
    """Some releases of lm-eval log arguments as they were typed."""
    if isinstance(given, str):
        pairs = (part.partition("=") for part in given.split(",") if part.strip())
        return {name.strip(): value.strip() for name, _, value in pairs}
    return given or {}
