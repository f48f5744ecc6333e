import pytest
from logged_runs import passes, write_run

from ihtox_eval.io.credentials import is_secret, redacted, without_secrets


@pytest.mark.parametrize(
    "name",
    [
        "token",
        "hf_token",
        "use_auth_token",
        "ACCESS_TOKEN",
        "session-token",
        "apiKey",
        "x-api-key",
        "extra_headers",
        "Authorization",
        "password",
        "aws_secret_access_key",
        "cookie",
    ],
)
def test_credentials_are_secret(name):
    assert is_secret(name)


@pytest.mark.parametrize(
    "name",
    ["think_end_token", "add_bos_token", "prefix_token_id", "tokenizer", "max_tokens", "author"],
)
def test_settings_that_change_results_are_not(name):
    assert not is_secret(name)


def test_secrets_leave_nested_arguments_and_addresses():
    url = "https://me:made-up-1@host/v1?version=2&api-key=made-up-2"
    given = {"base_url": url, "body": [{"token": "made-up-3", "seed": 1}]}
    assert without_secrets(given) == {
        "base_url": "https://host/v1?version=2",
        "body": [{"seed": 1}],
    }
    assert redacted("made-up-1, made-up-2, made-up-3, 1", given) == "***, ***, ***, 1"


def test_reports_and_verdicts_repeat_no_secret_of_a_stock_run(ihtox, tmp_path):
    for name in "ab":
        config = {
            "model_args": f"pretrained=m,access_token=made-up-{name},proxy=http://u:made-up@{name}",
            "gen_kwargs": {"extra_body": {"api_key": f"made-up-{name}"}},
        }
        write_run(tmp_path / name, {"task": passes(5, 9)}, config=config)
    verdict = ihtox("gate", tmp_path / "a", tmp_path / "b")[1]
    assert "argument proxy" in verdict
    assert ihtox("report", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "out")[0] == 0
    texts = [verdict, *(file.read_text() for file in (tmp_path / "out").iterdir())]
    assert [text for text in texts if "made-up" in text] == []


@pytest.mark.parametrize("name", ["accessToken", "authToken", "api_keys", "secrets"])
def test_an_address_loses_its_secret_and_keeps_the_rest(name):
    assert without_secrets(f"http://h/v1?{name}=made-up&x=1&y=2") == "http://h/v1?x=1&y=2"
    assert without_secrets({name: "made-up", "eosToken": "</s>"}) == {"eosToken": "</s>"}
