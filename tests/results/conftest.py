import pytest
from hard_replies import run_hard_suite


@pytest.fixture(scope="session")
def hard_suite(tmp_path_factory):
    """The folder of a served run with reasoning, tool calls, a failed request and awkward text."""
    return run_hard_suite(tmp_path_factory.mktemp("hard"))
