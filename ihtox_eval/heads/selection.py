"""From the `heads` setting (auto, random, a list or a head file) to the heads themselves."""

import hashlib
import json
import logging
import os
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from ihtox_eval.errors import InputError
from ihtox_eval.heads.detection import detect, identify
from ihtox_eval.heads.headfile import FORMAT_VERSION, DetectionOptions, HeadFile, Tokenization
from ihtox_eval.heads.trials import describe_tokenization
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.remedies.descaling import Head, all_heads, parse_heads

logger = logging.getLogger(__name__)


def _cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ihtox-eval"
    return Path(os.environ.get("IHTOX_CACHE_DIR") or default).expanduser() / "heads"


def detect_once(anatomy: Anatomy, tokenizer: Any, settings: DetectionOptions) -> HeadFile:
    """`detect`, cached on disk. Of two processes that start together, the second waits."""
    identity = [
        FORMAT_VERSION,
        anatomy.fingerprint,
        anatomy.dtype_name,
        anatomy.describe_config(),
        [len(tokenizer), tokenizer.bos_token_id, sorted(tokenizer.all_special_ids)],
        settings.model_dump(),
    ]
    key = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()
    path = _cache_folder() / f"{key[:32]}.json"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_suffix(".lock")).acquire()
    except OSError as error:
        logger.warning("Cannot cache heads (%s). Set IHTOX_CACHE_DIR to another folder.", error)
        return detect(anatomy, tokenizer, settings)
    with lock:
        if path.exists():
            try:
                return HeadFile.read(path)
            except InputError as error:
                logger.warning("Ignoring a damaged cache entry: %s", error)
        logger.info("Finding the induction heads, once for this model. They go to %s", path)
        found = detect(anatomy, tokenizer, settings)
        found.write(path)
        return found


def _warn_of_other_tokenizer(path: Path, theirs: Tokenization, ours: Tokenization) -> None:
    causes = {
        "chat_template": "under another chat template, so probably for another fine-tune",
        "start_token": f"with the start token {theirs.start_token!r}, not {ours.start_token!r}",
        "vocabulary": "with another vocabulary or other special tokens",
    }
    if found := [
        cause for key, cause in causes.items() if getattr(theirs, key) != getattr(ours, key)
    ]:
        logger.warning(
            "%s was made %s. This model's induction heads may differ: heads=auto finds its own.",
            path,
            ", and ".join(found),
        )


def _from_file(path: Path, anatomy: Anatomy, tokenizer: Any, top_percent: float) -> list[Head]:
    if not path.exists():
        raise InputError(
            f"heads={path} is not 'auto', 'random', a list such as L5H5+L6H9, or an existing "
            "head file. `ihtox heads MODEL -o FILE` writes one."
        )
    found, ours = HeadFile.read(path), identify(anatomy)
    if found.model.shape != ours.shape:
        raise InputError(
            f"{path} is for {found.model.shape}, but this model is {ours.shape}. "
            "Use heads=auto, or run `ihtox heads` on this model."
        )
    if found.model.fingerprint != ours.fingerprint:
        logger.warning(
            "%s was measured on other weights (%s). This model's induction heads may differ.",
            path,
            found.model.name,
        )
    if found.tokenizer:
        _warn_of_other_tokenizer(path, found.tokenizer, describe_tokenization(tokenizer))
    top = found.top(top_percent)
    if estimated := sum(scores.estimated for scores in top):
        logger.warning(
            "%d of the %d heads taken from %s are ranked on estimates. "
            "`ihtox heads --top-percent %g` patches them.",
            *(estimated, len(top), path, top_percent),
        )
    return [scores.name for scores in top]


def random_control(induction: list[Head], counts: Sequence[int]) -> list[Head]:
    """As many other heads, from the same layers or, where those run out, the nearest ones.

    `counts` has each layer's number of heads. The choice is seeded, so it is the same in every run.
    """
    generator = random.Random(0)
    free = [head for head in all_heads(counts) if head not in induction]
    if len(free) < len(induction):
        raise InputError(
            f"heads=random needs {len(induction)} other heads, and the model has only "
            f"{len(free)}. Lower top_percent, or list the control heads yourself."
        )
    control: list[Head] = []
    lacking: list[int] = []
    for layer, count in sorted(Counter(head.layer for head in induction).items()):
        others = [head for head in free if head.layer == layer]
        control += generator.sample(others, min(count, len(others)))
        lacking += [layer] * (count - len(others))
    for layer in lacking:
        others = [head for head in generator.sample(free, len(free)) if head not in control]
        control.append(min(others, key=lambda head: abs(head.layer - layer)))
    return control


def select_heads(anatomy: Anatomy, tokenizer: Any, heads: str, top_percent: float) -> list[Head]:
    """The heads that a `heads` setting stands for on this model."""
    counts = anatomy.head_counts
    if heads in ("auto", "random"):
        found = detect_once(anatomy, tokenizer, DetectionOptions(top_percent=top_percent))
        induction = [scores.name for scores in found.top()]
        if heads == "auto":
            return induction
        return random_control(induction, counts)
    listed = parse_heads(heads)
    if listed is None:
        return _from_file(Path(heads).expanduser(), anatomy, tokenizer, top_percent)
    known = all_heads(counts)
    if missing := next((head for head in listed if head not in known), None):
        by_layer = f", and by layer it has {counts}" if len(set(counts)) > 1 else ""
        raise InputError(
            f"This model has no head {missing}. Its heads run from {known[0]} "
            f"to {known[-1]}{by_layer}."
        )
    return listed
