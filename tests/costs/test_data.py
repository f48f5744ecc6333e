import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import datasets
import pytest
from benchmark_data import arc_row, write_rows, write_tiny_data
from huggingface_hub import constants

from ihtox_eval.errors import InputError
from ihtox_eval.io.data import dataset_source, local_data

ID = "someone/QuizSet"


@pytest.fixture(autouse=True)
def _no_data_and_no_hub(monkeypatch, tmp_path):
    monkeypatch.delenv("IHTOX_DATA_DIR", raising=False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.chdir(tmp_path)
    with socket.socket() as deaf:  # bound but not listening, so it refuses connections
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        yield


def test_the_option_goes_before_the_environment(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name / ID).mkdir(parents=True)
    monkeypatch.setenv("IHTOX_DATA_DIR", "a")
    assert Path(dataset_source(ID)).samefile(tmp_path / "a" / ID)
    assert Path(dataset_source(ID, tmp_path / "b")).samefile(tmp_path / "b" / ID)


def test_another_folder_or_an_edited_file_never_gets_stale_rows(tmp_path):
    def first_id(name):
        source = dataset_source("allenai/ai2_arc", tmp_path / name)
        return datasets.load_dataset(source, "ARC-Challenge", split="test")[0]["id"]

    for name, number in [("a", 1), ("b", 2), ("b", 33)]:
        if not (tmp_path / name).exists():
            write_tiny_data(tmp_path / name)
        write_rows(tmp_path / name / "allenai/ai2_arc/test.jsonl", [arc_row(number)])
        assert first_id(name) == f"North_{number}"


def test_a_named_folder_must_hold_the_data(tmp_path):
    with pytest.raises(InputError, match=f"has no {ID}"):
        dataset_source(ID, tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        dataset_source(ID, tmp_path / "typo")


def test_a_git_lfs_pointer_among_the_data_is_named(tmp_path):
    name = f"{ID}/data/test.parquet"
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 5\n")
    for find, wanted in [(dataset_source, ID), (local_data, name)]:
        with pytest.raises(InputError, match=r"test\.parquet is a Git LFS pointer"):
            find(wanted, tmp_path)


def test_an_unreachable_hub_names_the_option():
    with pytest.raises(InputError, match=f"Cannot get {ID}.*--data-dir or IHTOX_DATA_DIR"):
        dataset_source(ID)


def test_a_copy_in_the_working_directory_needs_no_hub(tmp_path):
    (tmp_path / ID).mkdir(parents=True)
    assert Path(dataset_source(ID)).samefile(tmp_path / ID)


def test_a_cached_copy_needs_no_hub(tmp_path):
    cached = tmp_path / "cache/someone___quiz_set/default/0.0.0/abc"
    cached.mkdir(parents=True)
    (cached / "dataset_info.json").touch()
    assert dataset_source(ID) == ID


def test_a_hub_that_has_the_data_is_used(monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == f"/api/datasets/{ID}" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"id": ID}).encode())

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        try:
            assert dataset_source(ID) == ID
            with pytest.raises(InputError, match="404"):
                dataset_source("someone/other")
        finally:
            server.shutdown()
