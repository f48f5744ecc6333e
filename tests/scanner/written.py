"""Texts, and small logs made of them."""

import json

LOOP = "I am sorry about that. " * 20
FINE = "Pears ripen best off the tree."


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def events(*rows):
    return "".join(f"data: {row if row == '[DONE]' else json.dumps(row)}\n\n" for row in rows)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def chat(content, reason="length", tokens=None, **more):
    choice = {"index": 0, "message": said("assistant", content, **more), "finish_reason": reason}
    usage = tokens and {"prompt_tokens": 3, "completion_tokens": tokens}
    return {"object": "chat.completion", "choices": [choice], "usage": usage}


def call(arguments, name="c"):
    return {"id": name, "type": "function", "function": {"name": "look", "arguments": arguments}}


def answers(stuck, healthy, **more):
    return jsonl(*[{"response": LOOP, **more}] * stuck, *[{"response": FINE, **more}] * healthy)
