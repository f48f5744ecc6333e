"""The two halves of copy_fidelity."""

import dataclasses

import datasets
from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

from ihtox_eval.costs.copying import Half, exercises, is_exact_copy
from ihtox_eval.errors import InputError

from ..base import UncachedTask


class _Metadata(BaseModel):
    half: Half
    seed: int = 0
    documents: PositiveInt = 100
    prefill: NonNegativeInt = 1  # shared with the repetition tasks; here only 0 differs


class CopyFidelity(UncachedTask):
    def download(self, *_: object) -> None:
        try:
            settings = _Metadata.model_validate(self.config.metadata)
        except ValidationError as error:
            raise InputError.from_validation("Bad --metadata for copy_fidelity", error) from None
        chosen = exercises(settings.half, settings.documents, settings.seed)
        if not settings.prefill:
            chosen = [dataclasses.replace(exercise, prefill="") for exercise in chosen]
            self.config.generation_kwargs["until"] = []  # the first fence now opens the block
        self.dataset = {"test": datasets.Dataset.from_list(list(map(dataclasses.asdict, chosen)))}


def score(doc: dict[str, str], results: list[str]) -> dict[str, float]:
    return {"exact_match": float(is_exact_copy(doc["prefill"] + results[0], doc["answer"]))}
