"""The guard: it does nothing until a reply is lost, then rewinds and continues it."""

from pydantic import BaseModel, Field

from ihtox_eval.guard.policy import Repairing
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.remedies.base import Ability, Remedy, Search, axis
from ihtox_eval.text.watching.asked import Request

_STEPS = [
    axis("guard_penalty", 1.05, 1.1, 1.15, 1.2, 1.3, 1.5),
    axis("guard_closes", 4, 2, 1, 0),
]


class Fields(BaseModel, frozen=True):
    guard: bool = False
    guard_rewinds: int = Field(default=4, ge=0, le=16)
    guard_refund: float = Field(default=1.0, ge=0, le=16)
    guard_penalty: float = Field(default=1.15, ge=1, le=2)
    guard_closes: int = Field(default=0, ge=0)
    guard_temperature: float = Field(default=0.0, ge=0)
    guard_descales: bool = False
    guard_patience: float = Field(default=1.0, ge=0, le=16)
    guard_slack: float = Field(default=2.0, ge=0)
    guard_fails: bool = False
    guard_bridge: bool = True
    guard_rethinks: int = Field(default=1, ge=0, le=16)
    guard_answer_share: float = Field(default=0.25, ge=0, lt=1)


class Guard(Remedy, Fields, frozen=True):
    title = "Guard"
    summary = (
        "Waits until a reply is stuck, then goes back to the first copy and goes on otherwise."
    )
    needs = frozenset({Ability.CONTINUING})
    built_in = {"guard": {"guard": True}}
    searches = (Search({"guard": True}, _STEPS),)

    def supervise(self, request: Request, budget: int | None) -> Supervisor:
        return Repairing(self, request, budget)
