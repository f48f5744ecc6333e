"""A supervisor on a model that writes what a test tells it to."""

from ihtox_eval import Variant
from ihtox_eval.text.replies import Ending, Reply, ToolCall


def drive(scripts, budget=1000, prompt="", streamed=None, **settings):
    """The model writes each script in turn, four characters a token, until it is stopped."""
    supervisor = Variant(**settings or {"guard": True}).supervise(prompt, budget)
    resumes, left = [], budget
    for script in scripts:
        part, text = script if isinstance(script, tuple) else ("text", script)
        end = tokens = 0
        while end < len(text) and tokens < left:
            end, tokens = end + 4, tokens + 1
            is_stuck = supervisor.feed(text[end - 4 : end], part, 0, "search")
            if streamed is not None:
                streamed.append(supervisor.release())
            if is_stuck:
                break
        said = text[:end]
        parts = {"tool_calls": (ToolCall("search", said),)} if "tool" in part else {part: said}
        ending = Ending.STOP if said == text else Ending.LENGTH
        if not (resume := supervisor.after(Reply(**parts, ending=ending, tokens=tokens))):
            if streamed is not None:
                streamed.append(supervisor.release(finished=True))
            return supervisor.reply, resumes
        resumes.append(resume)
        left = resume.budget
    raise AssertionError("it asked for another attempt")
