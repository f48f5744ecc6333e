"""Keeping `--use_cache` from mixing models: lm-eval's keys hold only the request."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from typing import Any


def use_own_table(database: Any, identity: object) -> None:
    """Point lm-eval's SqliteDict at a table for `identity` alone.

    Stock models read the default table, so they never see our answers, nor we theirs.
    """
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()
    table = f"ihtox_{digest[:32]}"
    database.conn.execute(
        f'CREATE TABLE IF NOT EXISTS "{table}" (key TEXT PRIMARY KEY, value BLOB)'
    )
    database.conn.commit()
    database.tablename = table


@contextlib.contextmanager
def paused(cache_hook: Any, pause: bool) -> Iterator[None]:
    database = cache_hook.dbdict
    cache_hook.dbdict = None if pause else database
    try:
        yield
    finally:
        cache_hook.dbdict = database


def describe_tokenizer(tokenizer: Any) -> object:
    """How a tokenizer splits text: its files can change under the same name."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return [tokenizer.get_vocab(), tokenizer.special_tokens_map]
    # Padding and truncation are left over from the latest call.
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": 0, "truncation": 0}
    return [rules, tokenizer.special_tokens_map]
