"""What the text of a tool's result shows: a failure, work still under way, or only a new id."""

import re
from itertools import zip_longest

_HEAD = 300  # characters, in which a result says how the call went
_LONGEST_FIELD = 5000  # characters: a longer one that differs at all is new
_LONGEST_RECEIPT = 40  # characters: a result such as "ok" says nothing of what the call did

_OUTCOME = re.compile(
    r"(?P<success>(?<!not )(?<!n't )\b(?:ok|successfully|success(?!\W{1,4}false)|updated|created"
    r"|deleted|saved|sent)\b(?!\W{1,4}(?:false|0)\b))"
    r"|(?<!\b0 )(?<!no )(?<!without )"
    r"(?:error|exception|traceback|fail(?:ed|ure)|invalid(?!at)|错误|失败|エラー)s?+"
    r"(?!\W{1,4}(?:null|none|false|0)\b|\W{1,3}(?:\[\]|\"\")|\.[a-z]{1,4}\b|/)"
    r"|denied|refused|unknown|no such|timed out|can(?:not|'t)|could not|unable to"
    r"|(?:not|n't) (?:found|valid|exist|allowed)|(?:should|must) be"
)
_WAITING_TOOL = re.compile(r"(?<![a-z])(?:sleep|a?wait|poll(?![a-z]))")
_WAITING_ARGUMENT = re.compile(r"(?<![a-z])(?:sleep\D{1,12}\d|(?:wait|poll)(?![a-z]|\.\w))")
_ASKS_FOR_STATUS = re.compile(r"status|job|run|task|build|deploy|operation|batch|pods|output")
_UNFINISHED = re.compile(
    r"(?:running|pending|queued|processing|waiting|progress|starting|creating|building|deploying"
    r"|provisioning)\b|not (?:yet )?(?:ready|finished|done|complete)|no new|check (?:again|back)"
    r"|(?:ready|finished|done|completed?)\W{1,4}false"
)
_ON_SCREEN = re.compile(r"scroll|swipe|screenshot|page.?(?:down|up)|next.?page")
_FIELD_END = re.compile(r"""\n|,(?= ?\\?["'])""")
_ID_OR_TIME = re.compile(
    r"(?:\b(?:\w{1,20}_)?p?id|(?-i:I[dD])|uuid|timestamp|time|_at|elapsed|duration|took|latency)"
    r"""(?:_m?s)?\\?["']?[:= #]+\\?["']?[\w.:+-]+"""
    r"|\b(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d[\d:.,]*"
    r"|\b\d+(?:\.\d+)? ?(?:[mµn]?s|sec(?:ond)?s?)\b"
    r"|\b1[5-9]\d{8}(?:\d{3}|\.\d+)?\b"  # Unix time
    r"|\b(?:0x|[a-z]{2,5}_)?(?=[a-f-]{0,40}\d)(?=[\d-]{0,40}[a-f])[\da-f][\da-f-]{6,}\b"
    r"|\b[a-z]{2,8}_(?=[a-z]{0,40}\d)[a-z\d]{16,}|\btmp\w{8}\b",
    re.IGNORECASE,
)


def has_failed(result: str) -> bool:
    """The first sign decides, so "Deleted. This cannot be undone." is no failure."""
    sign = _OUTCOME.search(result[:_HEAD].casefold())
    return bool(sign and not sign["success"])


def may_be_repeated(name: str, arguments: str, result: str) -> bool:
    """Whether the call waits for something, or moves through a screen that we cannot see."""
    name, arguments = name.casefold(), arguments[:_HEAD].casefold()
    if _WAITING_TOOL.search(name) or _WAITING_ARGUMENT.search(arguments):
        return True
    call = f"{name} {arguments}"
    if len(result) <= _LONGEST_RECEIPT and _ON_SCREEN.search(call):
        return True
    # A long result, such as a file or an order, may say "pending" of anything.
    is_status = len(result) <= _HEAD or _ASKS_FOR_STATUS.search(name)
    return bool(is_status and _UNFINISHED.search(result[:_HEAD].casefold()))


def are_same(first: str, second: str) -> bool:
    """Ids and times aside, unless one of those is all that a result holds."""
    if first == second:
        return True
    # Masking is slow, so it goes field by field, and stops at the first real difference.
    for a, b in zip_longest(_FIELD_END.split(first), _FIELD_END.split(second), fillvalue=""):
        is_long = max(len(a), len(b)) > _LONGEST_FIELD
        if a != b and (is_long or _ID_OR_TIME.sub("", a) != _ID_OR_TIME.sub("", b)):
            return False
    return len(first) > _HEAD or any(map(str.isalpha, _ID_OR_TIME.sub("", first)))
