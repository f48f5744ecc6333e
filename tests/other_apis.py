"""The stand-in server's other APIs. Each gives a script of chat deltas in its own events.

They are model-written after the APIs' references, and share no code with the product.
"""

import itertools
import json

PROMPT_TOKENS = 11


def blocks_of(deltas):
    """Triples of a kind, the call's id and name or the signature, and the pieces."""
    blocks = []
    for delta in deltas:
        if "signature" in delta:
            blocks[-1][1] = delta["signature"]
        elif "tool_calls" in delta:
            (call,) = delta["tool_calls"]
            if "id" in call:
                blocks.append(["call", (call["id"], call["function"]["name"]), []])
            else:
                blocks[-1][2].append(call["function"]["arguments"])
        else:
            ((kind, piece),) = delta.items()
            if not blocks or blocks[-1][0] != kind:
                blocks.append([kind, None, []])
            blocks[-1][2].append(piece)
    return blocks


def parsed(pieces):
    try:
        return json.loads("".join(pieces))
    except ValueError:
        return {}


def typed(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


class Messages:
    content_type, encode = "text/event-stream", staticmethod(typed)

    @staticmethod
    def read(body):
        """Whether it streams, its budget, and its last message."""
        last = body["messages"][-1]
        if last["role"] == "assistant":
            parts = {block["type"]: block[block["type"]] for block in last["content"]}
            last = last | {"content": parts.get("text", "")}
        return body.get("stream"), body["max_tokens"], last

    @staticmethod
    def whole(body, blocks, why, count):
        content = []
        for kind, head, pieces in blocks:
            if kind == "call":
                call = {"id": head[0], "name": head[1], "input": parsed(pieces)}
                content.append({"type": "tool_use", **call})
            elif kind == "content":
                content.append({"type": "text", "text": "".join(pieces)})
            else:
                thought = {"thinking": "".join(pieces), "signature": head or ""}
                content.append({"type": "thinking", **thought})
        reason = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}.get(why)
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": reason,
            "stop_sequence": None,
            "usage": {"input_tokens": PROMPT_TOKENS, "output_tokens": count},
        }

    @classmethod
    def events(cls, body, blocks, why, count):
        yield {"type": "message_start", "message": cls.whole(body, [], None, 1)}
        yield {"type": "ping"}
        for index, (kind, head, pieces) in enumerate(blocks):
            empty = [kind, head if kind == "call" else None, []]
            (start,) = cls.whole(body, [empty], None, 0)["content"]
            yield {"type": "content_block_start", "index": index, "content_block": start}
            name, key = (f"{start['type']}_delta", start["type"])
            name, key = ("input_json_delta", "partial_json") if kind == "call" else (name, key)
            deltas = [{"type": name, key: piece} for piece in pieces]
            if head and kind != "call":
                deltas.append({"type": "signature_delta", "signature": head})
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": cls.whole(body, [], why, 0)["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": count}}
        yield {"type": "message_stop"}


class Responses:
    content_type, encode = "text/event-stream", staticmethod(typed)

    @staticmethod
    def read(body):
        last = {"role": "user"} if isinstance(body["input"], str) else body["input"][-1]
        if last.get("role") == "assistant":
            last = last | {"content": last["content"][0]["text"]}
        return body.get("stream"), body.get("max_output_tokens"), {"role": "tool"} | last

    @staticmethod
    def item(index, kind, head, pieces):
        text = "".join(pieces)
        if kind == "call":
            call = {"call_id": head[0], "name": head[1], "arguments": text}
            return {"id": f"fc_{index}", "type": "function_call", **call}
        if kind == "content":
            content = [{"type": "output_text", "text": text, "annotations": []}]
            return {"id": f"m_{index}", "type": "message", "role": "assistant", "content": content}
        item = {"id": f"rs_{index}", "type": "reasoning", "summary": []}
        sealed = {"encrypted_content": head} if head else {}
        return item | sealed | {"content": [{"type": "reasoning_text", "text": text}]}

    @classmethod
    def whole(cls, body, blocks, why, count):
        usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": count}
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": {None: "in_progress", "length": "incomplete"}.get(why, "completed"),
            "incomplete_details": {"reason": "max_output_tokens"} if why == "length" else None,
            "output": [cls.item(index, *block) for index, block in enumerate(blocks)],
            "usage": usage | {"total_tokens": PROMPT_TOKENS + count} if why else None,
        }

    @classmethod
    def events(cls, body, blocks, why, count):
        numbers = itertools.count()

        def event(kind, **fields):
            return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

        yield event("created", response=cls.whole(body, [], None, 0))
        for index, (kind, head, pieces) in enumerate(blocks):
            item = cls.item(index, kind, head, pieces)
            start = cls.item(index, kind, head if kind == "call" else None, [])
            at, name = {"item_id": item["id"], "output_index": index}, "function_call_arguments"
            if kind != "call":
                at, part = at | {"content_index": 0}, start["content"].pop()
                name = part["type"]
            yield event("output_item.added", output_index=index, item=start)
            if kind == "content":
                yield event("content_part.added", **at, part=part)
            yield from (event(f"{name}.delta", **at, delta=piece) for piece in pieces)
            key = "arguments" if kind == "call" else "text"
            yield event(f"{name}.done", **at, **{key: "".join(pieces)})
            if kind == "content":
                yield event("content_part.done", **at, part=item["content"][0])
            yield event("output_item.done", output_index=index, item=item)
        response = cls.whole(body, blocks, why, count)
        yield event(response["status"], response=response)


class OllamaChat:
    content_type = "application/x-ndjson"

    @staticmethod
    def encode(event):
        return json.dumps(event).encode() + b"\n"

    @staticmethod
    def read(body):
        budget = (body.get("options") or {}).get("num_predict")
        return body.get("stream", True), budget, body["messages"][-1]

    @staticmethod
    def whole(body, blocks, why, count):
        message = {"role": "assistant", "content": ""}
        for kind, head, pieces in blocks:
            if kind == "call":
                function = {"name": head[1], "arguments": parsed(pieces)}
                message.setdefault("tool_calls", []).append({"id": head[0], "function": function})
            else:
                message["content" if kind == "content" else "thinking"] = "".join(pieces)
        whole = {"model": body["model"], "created_at": "2026-01-01T00:00:00Z", "message": message}
        counts = {"prompt_eval_count": PROMPT_TOKENS, "eval_count": count}
        ending = {"done_reason": "length" if why == "length" else "stop"} | counts
        return whole | {"done": bool(why)} | (ending if why else {})

    @classmethod
    def events(cls, body, blocks, why, count):
        for kind, head, pieces in blocks:
            for some in [pieces] if kind == "call" else [[piece] for piece in pieces]:
                yield cls.whole(body, [[kind, head, some]], None, 0)
        yield cls.whole(body, [], why, count)


APIS = {"/v1/messages": Messages, "/v1/responses": Responses, "/api/chat": OllamaChat}
