"""Where benchmark data comes from: a local folder laid out by hub id, or the Hugging Face hub."""

import os
from pathlib import Path

from ihtox_eval.errors import InputError

_HUB_TIMEOUT_SECONDS = 10
DATA_DIR_REMEDY = (
    "Name a folder that holds it with --data-dir or IHTOX_DATA_DIR (layout: docs/costs.md)."
)


def local_data(name: str, data_dir: Path | None = None) -> Path | None:
    """`name` under `data_dir` or $IHTOX_DATA_DIR; None if the user named no folder.

    A folder that lacks it is an error: falling back on the hub would change the data unasked.
    """
    chosen = data_dir or os.environ.get("IHTOX_DATA_DIR")
    if not chosen:
        return None
    folder = Path(chosen).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(
            f"The data folder {folder} does not exist. Correct --data-dir or IHTOX_DATA_DIR."
        )
    if not (folder / name).exists():
        raise InputError(f"The data folder {folder} has no {name}. {DATA_DIR_REMEDY}")
    return folder / name


def dataset_source(hub_id: str, data_dir: Path | None = None) -> str:
    """What to give `datasets.load_dataset` as its path: a local folder, or else the hub id.

    Raises InputError at once if the hub cannot serve the data set and it is not cached.
    """
    if (folder := local_data(hub_id, data_dir)) is not None:
        return str(folder)
    # `datasets` itself prefers a folder of that name in the working directory.
    if Path(hub_id).is_dir() or _is_cached(hub_id):
        return hub_id
    from huggingface_hub import HfApi

    try:
        HfApi().dataset_info(hub_id, timeout=_HUB_TIMEOUT_SECONDS)
    except Exception as error:  # the client's transport errors share no narrower base
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(
            f"Cannot get {hub_id} from the Hugging Face hub ({cause}). {DATA_DIR_REMEDY}"
        ) from None
    return hub_id


def _is_cached(hub_id: str) -> bool:
    from datasets import config
    from datasets.naming import camelcase_to_snakecase

    owner, _, name = hub_id.partition("/")
    folder = Path(config.HF_DATASETS_CACHE) / f"{owner}___{camelcase_to_snakecase(name)}"
    return any(folder.glob("*/*/*/dataset_info.json"))
