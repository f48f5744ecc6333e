"""Where benchmark data comes from: a local folder laid out by hub id, or the Hugging Face hub."""

import contextlib
import hashlib
import os
from pathlib import Path

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.io.reading import check_not_lfs_pointer

WIKITEXT = "EleutherAI/wikitext_document_level"
_HUB_TIMEOUT_SECONDS = 10
DATA_DIR_REMEDY = (
    "Name a folder that holds it with --data-dir or IHTOX_DATA_DIR (see docs/reference/tasks.md)."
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
    check_not_lfs_pointer(folder / name)
    return folder / name


def dataset_source(hub_id: str, data_dir: Path | None = None) -> str:
    """What to give `datasets.load_dataset` as its path: a local folder, or else the hub id.

    Raises InputError at once if the hub cannot serve the data set and it is not cached.
    """
    if (folder := local_data(hub_id, data_dir)) is not None:
        return str(_link_named_by_content(folder))
    if Path(hub_id).is_dir():  # `datasets` itself prefers this to the hub
        return str(_link_named_by_content(Path(hub_id)))
    if _is_cached(hub_id):
        return hub_id
    from huggingface_hub import HfApi

    try:
        HfApi().dataset_info(hub_id, timeout=_HUB_TIMEOUT_SECONDS)
    except Exception as error:  # the client's transport errors share no narrower base
        raise InputError(
            f"Cannot get {hub_id} from the Hugging Face hub ({cause_of(error)}). {DATA_DIR_REMEDY}"
        ) from None
    return hub_id


def _link_named_by_content(folder: Path) -> Path:
    """A link to `folder` whose name changes whenever its place or its files do.

    `datasets` caches a folder under its name and README alone. Given the folder itself, it would
    serve the rows of an earlier version, or of another folder with the same name.
    """
    from datasets import config

    target = folder.resolve()
    try:
        files = [(file, file.stat()) for file in sorted(target.rglob("*")) if file.is_file()]
        for file, _ in files:
            check_not_lfs_pointer(file)
        state = [target, *((file, stat.st_size, stat.st_mtime_ns) for file, stat in files)]
        name = f"{folder.name}-{hashlib.sha256(repr(state).encode()).hexdigest()[:16]}"
        link = Path(config.HF_DATASETS_CACHE, "ihtox-links", name).absolute()
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(target, target_is_directory=True)
    except OSError as error:
        raise InputError(
            f"Cannot link to {folder} from the cache ({error}). "
            "Check its permissions, or set HF_DATASETS_CACHE to a folder you can write to."
        ) from None
    return link


def _is_cached(hub_id: str) -> bool:
    from datasets import config
    from datasets.naming import camelcase_to_snakecase

    owner, _, name = hub_id.partition("/")
    folder = Path(config.HF_DATASETS_CACHE) / f"{owner}___{camelcase_to_snakecase(name)}"
    return any(folder.glob("*/*/*/dataset_info.json"))
