"""The two halves of copy_fidelity."""

import dataclasses
from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.suite.task import Doc, Task
from ihtox_eval.text.replies import Reply

from .exercises import Half, exercises, is_exact_copy


class _Metadata(BaseModel):
    half: Half
    seed: int = 0
    documents: PositiveInt = 100
    prefill: NonNegativeInt = 1  # shared with the repetition tasks; here only 0 differs


class CopyFidelity(Task):
    def documents(self) -> list[dict[str, Any]]:
        try:
            options = _Metadata.model_validate(self.metadata)
        except ValidationError as error:
            raise InputError.from_validation("Bad --metadata for copy_fidelity", error) from None
        chosen = exercises(options.half, options.documents, options.seed)
        if not options.prefill:
            chosen = [dataclasses.replace(exercise, prefill="") for exercise in chosen]
            self.settings["until"] = []  # the first fence now opens the block
        return list(map(dataclasses.asdict, chosen))

    def score(self, doc: Doc, reply: Reply) -> dict[str, float]:
        return {"exact_match": float(is_exact_copy(doc["prefill"] + reply.text, doc["answer"]))}
