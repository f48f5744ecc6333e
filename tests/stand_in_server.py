"""A model server on the loopback address, whose responses a test chooses."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ihtox_eval.engines import model_signature


def completion(text, why="stop", **message):
    """A response that both the chat and the text clients read."""
    message = {"role": "assistant", "content": text, **message}
    return {"choices": [{"index": 0, "message": message, "text": text, "finish_reason": why}]}


@contextlib.contextmanager
def serving(respond, pages=None):
    """`respond(number, body)` gives a JSON document, bytes, or (status, either of those, headers).

    `pages` are the documents for GET, by path. `server.recognize()` answers the prompts by which
    a suite knows the model.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            as_tokens = isinstance(body.get("prompt"), list)
            is_short = body.get("max_tokens") == model_signature.BUDGETS[0]
            if (as_tokens and is_short) or any(
                text in str(body) for text in model_signature._PROMPTS
            ):
                return self.answer(server.recognize())
            server.bodies.append(body)
            server.headers.append(self.headers)
            return self.answer(server.respond(len(server.bodies) - 1, body))

        def do_GET(self):
            self.answer((pages or {}).get(self.path, (404, {})))

        def answer(self, answer):
            status, content, *headers = answer if isinstance(answer, tuple) else (200, answer)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.headers, server.respond = [], [], respond
        server.recognize = lambda: completion("The same as ever.")
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
