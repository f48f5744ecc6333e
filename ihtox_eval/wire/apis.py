"""The table of APIs, and reading a response or a request that may be from any of them."""

from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.anthropic import Anthropic
from ihtox_eval.wire.base import Api
from ihtox_eval.wire.gemini import Gemini
from ihtox_eval.wire.ollama import Ollama
from ihtox_eval.wire.openai_chat import Chat
from ihtox_eval.wire.openai_completions import Completions
from ihtox_eval.wire.openai_responses import Responses
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, ShapeError, error_of
from ihtox_eval.wire.writing import GuardedApi

CHAT, COMPLETIONS = Chat(), Completions()
APIS: tuple[Api, ...] = (CHAT, COMPLETIONS, Gemini(), Responses(), Anthropic(), Ollama())
GUARDED = {route: api for api in APIS if isinstance(api, GuardedApi) for route in api.routes}

Found = tuple[str, list[Turn]]
"""The field that held the model's turns, and those turns."""


def api_of(request: Json) -> Chat:
    """Of the two APIs in which the server engine sends requests."""
    return CHAT if "messages" in request else COMPLETIONS


def read_response(body: Json) -> Found | None:
    """None if `body` is no server's response."""
    for api in APIS:
        if (turns := api.read_response(body)) is not None:
            return api.output_field, turns
    if body.get("object") == "error" or body.get("type") == "error":
        return "error", [Turn(error=error_of(body) or str(body.get("message"))[:300])]
    return None


def read_replies(body: object) -> list[Reply]:
    """The replies in one parsed response, one for each choice and at least one.

    An error, a missing output and a body of no known shape each give a failed reply.
    """
    try:
        found = read_response(body) if isinstance(body, dict) else None
    except (AttributeError, LookupError, TypeError, ShapeError):
        found = None
    if found is None:
        cause = error_of(body) if isinstance(body, dict) else None
        found = "error", [Turn(error=cause or "the answer is of no known shape")]
    missing = Reply(ending=Ending.ERROR, error="the answer holds no output")
    return [turn.reply() or missing for turn in found[1]] or [missing]


def to_chat(request: Json) -> Json:
    """Each API's own fields in OpenAI's chat form. Raises ValueError for those that have none."""
    for api in APIS:
        for key in filter(request.get, api.unreplayable):
            raise ValueError(f"{key!r} cannot be replayed")
        request = api.to_chat(request)
    return request
