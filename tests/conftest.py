import functools
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from tiny import KINDS, save_adapter, save_checkpoint, tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IHTOX_CACHE_DIR", str(tmp_path_factory.mktemp("ihtox-cache")))
        rows = tmp_path_factory.mktemp("datasets-cache")
        patch.setenv("HF_DATASETS_CACHE", str(rows))
        patch.setattr("datasets.config.HF_DATASETS_CACHE", rows)
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """checkpoint("llama") is the folder of a tiny model with a tokenizer and a chat template."""

    @functools.cache
    def build(model_type="llama", **overrides):
        folder = tmp_path_factory.mktemp(model_type)
        return save_checkpoint(folder, tiny_model(model_type, **overrides))

    return build


@pytest.fixture(scope="session")
def looping_checkpoint(checkpoint):
    """With smaller weights, greedy decoding soon falls into loops."""
    return checkpoint(initializer_range=0.07)


@pytest.fixture(scope="session", params=KINDS)
def any_model(request, checkpoint, tmp_path_factory):
    """The arguments that load a tiny model of each supported kind."""
    model_type, _, adapted = request.param.partition("+")
    arguments = {"path": checkpoint(model_type)}
    if adapted:
        arguments["peft"] = save_adapter(tmp_path_factory.mktemp("lora"), tiny_model(model_type))
    return arguments


@pytest.fixture
def ihtox(capsys):
    """ihtox("scan", path) runs the command in this process: (exit status, stdout, stderr)."""
    from ihtox_eval.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return (exit_.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def published_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    shutil.unpack_archive(Path(__file__).parents[1] / "reports/remedies/costs.zip", folder)
    return folder / "runs"


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
