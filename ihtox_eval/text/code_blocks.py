"""Finding the JSON and the Python in an answer, among its prose."""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

_FENCE = re.compile(
    r"^[ \t]*+```++[ \t]*+([\w+#-]*+)[^\n`]*+\n(.*?)((?<!`)```++[ \t\r]*+$|\Z)", re.M | re.S
)
_OPENING = re.compile(r"[\[{]")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.S)
# Unlike "[see below]" or "{name}", these are attempts at JSON.
_ATTEMPT = re.compile(r"""[\[{]\s*+(["'\[{]|//|/\*|\Z|\w+\s*:|-?[\d.]+\s*,)""")
_LINE_END = re.compile(r"[ \t\r.`]*(\n|\Z)")
_PYTHON_START = re.compile(r"^ ?(def |async def |class |import |from \S+ import |@\w)", re.M)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def parse_json(text: str) -> Any:
    """Raise ValueError unless all of `text` is JSON, which NaN and Infinity are not."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def json_in(text: str) -> list[Any]:
    """The outermost JSON values in an answer. ValueError if one is broken or unfinished."""
    with suppress(ValueError):
        return [parse_json(text)]
    fenced = [
        body
        for language, body, _ in _FENCE.findall(text)
        if language.lower().startswith(("json", "geojson"))
        or (not language and _OPENING.match(body.lstrip()))
    ]
    return [value for part in fenced or [text] for value in _values(part)]


def _values(text: str) -> list[Any]:
    with suppress(ValueError):
        return [parse_json(text)]
    values, end = [], 0
    while opening := _OPENING.search(text, end):
        start, before = opening.start(), text[end : opening.start()].rstrip(" \t`")
        span = text[start : (end := _closing(text, start))]
        try:
            value = parse_json(span)
        except ValueError:
            if _ATTEMPT.match(span):
                raise
            continue
        # Within a sentence, [1] is a footnote.
        if '"' in span or (before[-1:] in "\n:." and _LINE_END.match(text, end)):
            values.append(value)
    return values


def _closing(text: str, start: int) -> int:
    """The end of the bracket that opens at `start`, or of the text."""
    depth = 0
    for mark in _STRING_OR_BRACKET.finditer(text, start):
        depth += (mark[0] in "[{") - (mark[0] in "]}")
        if not depth:
            return mark.end()
    return len(text)


def python_in(text: str) -> list[ast.stmt]:
    """The statements of the code that parses, unless they are mere words and values."""
    blocks = _FENCE.findall(text)
    # Code that was cut off between two lines often parses, so require the closing fence.
    sources = [body for _, body, closing in blocks if closing]
    if not any(body.strip() for _, body, _ in blocks) and (start := _PYTHON_START.search(text)):
        sources = [text, text[start.start() :].lstrip()]
    statements = [statement for source in sources for statement in _parsed(source)]
    return statements if any(map(_does_something, statements)) else []


def _parsed(source: str, may_cut: bool = True) -> list[ast.stmt]:
    source = textwrap.dedent(source)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except SyntaxError as error:
        lines, at = source.split("\n"), (error.lineno or 0) - 1
        is_prose = 0 < at < len(lines) and re.match(r"[A-Z][a-z]*[ ,:']|```|\*\*", lines[at])
        return _parsed("\n".join(lines[:at]), may_cut=False) if may_cut and is_prose else []
    except (ValueError, RecursionError, MemoryError):
        return []


def defined_names(statements: list[ast.stmt]) -> Iterator[str]:
    """Variables, and the functions, classes and methods that are more than stubs."""
    for statement in statements:
        if isinstance(statement, _DEFINITIONS) and _does_something(statement):
            yield statement.name
            if isinstance(statement, ast.ClassDef):
                yield from defined_names(statement.body)
        elif isinstance(statement, ast.Assign):
            yield from (target.id for target in statement.targets if isinstance(target, ast.Name))
        elif isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            yield statement.target.id


def _does_something(statement: ast.stmt) -> bool:
    if isinstance(statement, _DEFINITIONS):
        # A subclass, such as an exception, needs no body.
        return bool(getattr(statement, "bases", ())) or any(map(_does_something, statement.body))
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Call | ast.Await | ast.Yield | ast.YieldFrom)
    return not isinstance(statement, ast.Pass | ast.Import | ast.ImportFrom)
