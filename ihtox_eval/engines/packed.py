"""Our packed decoder, behind the model `ihtox-descaled`."""

from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.api.instance import Instance

from ihtox_eval.engines.base import reply_of
from ihtox_eval.engines.generate import GenerateEngine
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Reply


class PackedEngine(GenerateEngine):
    @classmethod
    def drives(cls, lm: Any) -> bool:
        return any(base.__name__ == "DescaledLM" for base in type(lm).__mro__)

    @property
    def lacks(self) -> Mapping[Ability, str]:
        return {}

    def switch(self, variant: Variant) -> None:
        self.lm.set_variant(variant)

    def generate(self, requests: Sequence[Instance]) -> list[Reply]:
        return list(map(reply_of, self._generate_until(list(requests))))
