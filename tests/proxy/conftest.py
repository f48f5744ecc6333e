import contextlib
import types

import openai
import pytest
import requests
from openai.lib.streaming.chat import ChatCompletionStreamState
from streaming_server import looping, proxying, streaming
from vendor_clients import CLIENTS

CHAT = {"model": "tiny", "messages": [{"role": "user", "content": "A private question"}]}


class Pair:
    """A stand-in server, the proxy before it, and the official client of the proxy."""

    def __init__(self, server, url, client):
        self.server, self.url, self.client = server, url, client

    def create(self, **fields):
        return self.client.chat.completions.create(**CHAT | fields)

    def post(self, direct=False, headers=None, **fields):
        root = self.server.url if direct else f"{self.url}/v1"
        return requests.post(f"{root}/chat/completions", json=CHAT | fields, headers=headers)

    def ask(self, stream, **fields):
        """The answer, with a stream's chunks joined by the client's own code."""
        if stream:
            state = ChatCompletionStreamState()
            chunks = list(
                self.create(stream=True, stream_options={"include_usage": True}, **fields)
            )
            assert len({chunk.id for chunk in chunks}) == 1
            assert sum(bool(c.choices and c.choices[0].finish_reason) for c in chunks) == 1
            for chunk in chunks:
                state.handle_chunk(chunk)
            whole, last = state.current_completion_snapshot, chunks[-2]
        else:
            whole = last = self.create(**fields)
        message = whole.choices[0].message
        return types.SimpleNamespace(
            text=message.content or "",
            reasoning=getattr(message, "reasoning_content", None),
            calls=[(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()],
            why=whole.choices[0].finish_reason,
            usage=whole.usage,
            ihtox=getattr(last, "ihtox", None),
        )

    def through(self, api, stream, direct=False, **fields):
        """The answer in any API, by its vendor's SDK."""
        root = self.server.url.removesuffix("/v1") if direct else self.url
        return CLIENTS[api](root, stream, CHAT | fields)

    def metrics(self):
        lines = requests.get(f"{self.url}/ihtox/metrics").text.splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if line.startswith("ihtox"))
        return {name: float(value) for name, value in pairs}


@pytest.fixture(params=CLIENTS)
def api(request):
    return request.param


@pytest.fixture(scope="session")
def _client():
    with openai.OpenAI(api_key="sk-private-key", max_retries=0) as client:
        yield client


@pytest.fixture
def start(_client):
    with contextlib.ExitStack() as stack:

        def both(write=looping, kind="vllm", way="continues", refuses=(), settings=(), **options):
            server = stack.enter_context(streaming(write, kind, way, refuses))
            url = stack.enter_context(proxying(server.url, *settings, **options))
            return Pair(server, url, _client.with_options(base_url=f"{url}/v1"))

        yield both
