"""The plain alternative to the guard: throw a stuck reply away, and ask again."""

from pydantic import BaseModel, Field

from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.remedies.base import Ability, Remedy, Search, axis
from ihtox_eval.text.watching import Stuck
from ihtox_eval.text.watching.asked import Request

_STEPS = [axis("retry_temperature", 0.2, 0.4, 0.7, 1.0), axis("retries", 1, 2, 4, 8)]


class Fields(BaseModel, frozen=True):
    retries: int = Field(default=0, ge=0, le=16)
    retry_temperature: float = Field(default=0.7, gt=0)


class Retry(Remedy, Fields, frozen=True):
    title = "Retry"
    summary = "Drops a reply once it is stuck and samples a new one, with a new budget."
    needs = frozenset({Ability.CONTINUING})
    built_in = {"retry": {"retries": 4}}
    searches = (Search({"retries": 4}, _STEPS),)

    def supervise(self, request: Request, budget: int | None) -> Supervisor:
        return _Retrying(self, request, budget)


class _Retrying(Supervisor):
    def __init__(self, retry: Retry, request: Request, budget: int | None) -> None:
        super().__init__(request, budget)
        self._retry = retry

    def _treat(self, stuck: Stuck, can_resume: bool) -> Resume | None:
        number, self.fallback = len(self.reply.repairs) + 1, self._ended()
        has_sent = self._sent("text") or self._sent("reasoning")
        if not can_resume or number > self._retry.retries or has_sent:
            self.reply = self.fallback
            return None
        self.reply = self._changed("retried", text="", reasoning="", tool_calls=())
        return Resume("", "", self._budget, 1.0, self._retry.retry_temperature, number)
