from pathlib import Path

import pytest

from vlrepro.io.redaction import public_path, redact, redact_urls


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("https://ann:pw@host/a.png", "https://***@host/a.png"),
        ("https://token@host/a.git", "https://***@host/a.git"),
        ("postgresql+psycopg://ann:p@s/s#w@db:5432/runs", "postgresql+psycopg://***@db:5432/runs"),
        ("http://h/a?id=7&X-Amz-Signature=ab%2F=&w=64", "http://h/a?id=7&X-Amz-Signature=***&w=64"),
        ("http://h/a.png?5ecret#token=x", "http://h/a.png?***#token=***"),
        ("http://h/a;jsessionid=x", "http://h/a;jsessionid=***"),
        ("http://h/get?file=http://b/c?sig=x", "http://h/get?file=***"),
        ("No 'http://a:b@h/c?k=v', nor s3://a:b@c.", "No 'http://***@h/c?k=***', nor s3://***@c."),
        ("http://h:8080/a@2x.png", "http://h:8080/a@2x.png"),
        ("http://[::1]:80/a@2x.png", "http://[::1]:80/a@2x.png"),
        ("what? a=b, ann@host", "what? a=b, ann@host"),
    ],
)
def test_urls_lose_their_secrets_and_nothing_else(text, public):
    assert redact_urls(text) == public
    assert redact_urls(public) == public


def test_paths_lose_the_users_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/ann")
    assert public_path(Path.cwd() / "data/my pictures") == "data/my pictures"
    for path in ["/home/ann/t5", "/scratch/ann/t5/", "~ann/t5", "../ann/t5", r"C:\Users\ann\t5"]:
        assert public_path(path) == ".../t5"
    assert public_path("/scratch/ann") == "~"
    for path in ["../pictures/a.png", "ann/a.png"]:
        assert public_path(path) == path
    params = {"source": "hf:/home/ann/set", "models": ("google/t5", "http://a:b@h"), "steps": 3}
    public = {"source": "hf:.../set", "models": ["google/t5", "http://***@h"], "steps": 3}
    assert redact(params) == public
