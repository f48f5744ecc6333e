"""From a model's response to the program that is tested.

evalplus's own sanitizer parses every pair of lines, which takes minutes on a looping response,
and it drops decorated helpers. This one works on the syntax tree.
"""

import ast
import itertools
import re
import textwrap
import warnings

_FENCED = re.compile(
    r"(?ms)^([ \t]*+)(?:(?!```)[^\n]|```[^\n`]+```)*"  # prose and inline code may come first
    r"```[^\n`]*\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)"
)
_START_OF_CODE = re.compile(r"^ ?(?=def |class |import \w|from \S+ import |@\w)", re.MULTILINE)


def extract_program(prompt: str, entry_point: str, response: str) -> str:
    """The prompt's imports and helpers, followed by the response's code.

    The response may continue the prompt's function or write it out, fenced or not.
    """
    answer = response.rpartition("</think>")[2].replace("\r\n", "\n")
    try:
        statements = _parse(prompt) + _answer_statements(prompt, entry_point, answer)
        statements.sort(key=_is_future_import, reverse=True)
        return "\n".join(_source(node, entry_point) for node in statements)
    except (RecursionError, MemoryError):  # a loop such as "1 + 1 + ..." can nest this deep
        return prompt


def _answer_statements(prompt: str, entry_point: str, answer: str) -> list[ast.stmt]:
    blocks = _code_blocks(answer)
    written_out = [node for block in blocks for node in _parse_all(textwrap.dedent(block))]
    # The whole answer is not read past an error: code after prose belongs to the blocks.
    readings = [_parse(prompt + answer), written_out, *(_parse_all(prompt + b) for b in blocks)]
    for statements in readings:
        if any(_finished_function(node) == entry_point for node in statements):
            return _without_redefinitions(statements)
    return written_out


def _code_blocks(answer: str) -> list[str]:
    if fenced := _FENCED.findall(answer):
        # A fence inside a Markdown list is indented, and its code with it.
        return [re.sub(f"(?m)^{indent}", "", code) for indent, code in fenced]
    start = _START_OF_CODE.search(answer)
    return [answer[start.end() :]] if start else []


def _parse(code: str) -> list[ast.stmt]:
    """The statements before the first syntax error: prose or a cut-off line may follow code."""
    return _parse_start(code.split("\n"))[0]


def _parse_all(code: str) -> list[ast.stmt]:
    """Go on after each syntax error, such as a `>>>` line, at the next definition or import."""
    lines, statements = code.split("\n"), []
    while lines:
        found, used = _parse_start(lines)
        statements += found
        lines = list(itertools.dropwhile(lambda s: not _starts_code(s), lines[used + 1 :]))
    return statements


def _starts_code(line: str) -> bool:
    return not line.startswith(" ") and bool(_START_OF_CODE.match(line))


def _parse_start(lines: list[str]) -> tuple[list[ast.stmt], int]:
    """The statements before the first syntax error, and how many lines they take."""
    while lines:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines)).body, len(lines)
        except (SyntaxError, ValueError) as error:
            bad_line = getattr(error, "lineno", None) or len(lines)
            lines = lines[: min(bad_line, len(lines)) - 1]
    return [], 0


def _finished_function(node: ast.stmt) -> str | None:
    """The function's name if it returns something, unlike a quoted signature."""
    if isinstance(node, ast.FunctionDef) and any(isinstance(n, ast.Return) for n in ast.walk(node)):
        return node.name
    return None


def _without_redefinitions(statements: list[ast.stmt]) -> list[ast.stmt]:
    """The first finished definition counts: a looping model's last copy is usually cut off."""
    finished: set[str | None] = set()
    kept = []
    for node in statements:
        if not (isinstance(node, ast.FunctionDef) and node.name in finished):
            kept.append(node)
            finished.add(_finished_function(node))
    return kept


def _is_future_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _source(node: ast.stmt, entry_point: str) -> str:
    """Imports and constants stay, but the model's own examples and tests cannot fail it."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef) or _is_future_import(node):
        return ast.unparse(node)
    calls = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    is_example = any(isinstance(name, ast.Name) and name.id == entry_point for name in calls)
    if is_example or any(isinstance(n, ast.Return) for n in ast.walk(node)):
        return ""
    handler = ast.ExceptHandler(type=None, name=None, body=[ast.Pass()])
    return ast.unparse(ast.Try(body=[node], handlers=[handler], orelse=[], finalbody=[]))
