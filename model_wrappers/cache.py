"""Keeping `--use_cache` from mixing models: lm-eval's keys hold only the request."""

import hashlib
import json
from importlib.metadata import version
from typing import Any


def identity(lm: Any, run: object, arguments: object) -> list[object]:
    """Everything that an answer depends on, beside its request."""
    loaded = lm.engine.loaded
    adapters = getattr(lm.model, "peft_config", {}).values()
    return [
        version("ihtox-eval"),
        run,
        loaded.describe_config(),
        getattr(loaded.model, "generation_config", loaded.config).eos_token_id,
        [{k: sorted(v) if isinstance(v, set) else v for k, v in vars(a).items()} for a in adapters],
        arguments,
        describe_tokenizer(lm.tokenizer),
        lm.max_length,
    ]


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


def describe_tokenizer(tokenizer: Any) -> object:
    """How a tokenizer splits text: its files can change under the same name."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return [tokenizer.get_vocab(), tokenizer.special_tokens_map]
    # Padding and truncation are left over from the latest call.
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": 0, "truncation": 0}
    return [rules, tokenizer.special_tokens_map]
