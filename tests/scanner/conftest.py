import json

import pytest


@pytest.fixture
def save(tmp_path):
    """save(content, name) is the path of a new file. What is not text is saved as indented JSON."""

    def save_(content, name="log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        path.write_text(text, "utf-8")
        return path

    return save_


@pytest.fixture
def report(ihtox):
    """report(path, "total stuck") is those fields of what `ihtox scan --json` prints."""

    def report_(path, names, *options):
        status, out, err = ihtox("scan", path, "--json", *options)
        assert status == 0, err
        return tuple(json.loads(out)[name] for name in names.split())

    return report_
