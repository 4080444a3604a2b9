"""Secrets are masked however an error spells them, and ordinary text is left as it is."""

import json
import time
from urllib.parse import quote, quote_plus

import pytest

from lazy_dagster.registry import Registry, RegistryError, secrets
from lazy_dagster.registry.secrets import mask_secrets, remember_secret

AWKWARD = "dummy p@ss/w'o\\rd+é=1"


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", set())


@pytest.mark.parametrize(
    "name",
    [
        *("STRIPE_KEY", "PGPASSWORD", "GH_TOKEN", "DB_PASS", "MYSQL_PWD", "API_KEY_2", "apiKey"),
        *("AWS_SECRET_ACCESS_KEY", "DBT_ENV_SECRET_BANK", "SLACK_WEBHOOK_URL", "MAPS_APIKEY"),
        *("SIGNING_KEYS", "GH_TOKENS"),
    ],
)
def test_a_variable_is_known_by_its_name_from_the_moment_it_is_set(name, monkeypatch):
    assert mask_secrets("got dummy-4711.") == "got dummy-4711."
    monkeypatch.setenv(name, "dummy-4711\n")
    assert mask_secrets("got dummy-4711.") == "got ***."


@pytest.mark.parametrize(
    "spell",
    [
        *(str, repr, ascii, json.dumps, quote, quote_plus),
        lambda text: repr(text.encode()),
        lambda text: repr(f'"{text}"'),
        lambda text: repr(json.dumps(text)),
        lambda text: quote(quote(text, safe="")),
    ],
)
@pytest.mark.parametrize("remembered", [False, True])
def test_a_value_is_masked_in_each_spelling(spell, remembered, monkeypatch):
    remember_secret(AWKWARD) if remembered else monkeypatch.setenv("BANK_TOKEN", AWKWARD)
    assert mask_secrets(spell(AWKWARD)).strip("b'\"\\") == "***"


@pytest.mark.parametrize(
    ("name", "value", "quoted"),
    [
        (
            "LAZY_DAGSTER_KEY",
            "dummy-new-key-0123456,dummy-old-key-0123456",
            "dummy-old-key-0123456",
        ),
        ("BANK_AUTH", "Token dummy-token-0123456", "dummy-token-0123456"),
        ("DATABASE_URL", "postgresql://u:dummy%2Fword@db/x", "dummy/word"),
        ("WAREHOUSE", "host=db password=dummy-word port=1", "dummy-word"),
        ("AWS_SECRET_ACCESS_KEY", "/DummyKey0/Base64+x", "/DummyKey0/Base64+x"),
        ("PIN_SECRET", "1234509876", "1234509876"),
    ],
)
def test_the_secret_within_a_value_is_masked_alone(name, value, quoted, monkeypatch):
    monkeypatch.setenv(name, value)
    assert mask_secrets(f"refused {quoted} twice") == "refused *** twice"


@pytest.mark.parametrize(
    ("shape", "secret"),
    [
        ("at postgresql://lazy:{}@db:5432/x?a=b@c failed", "pw"),
        ("redis://:{}@db", "a/b@c:d"),
        ("smtp://me@bank.example:{}@mail", "pw"),
        ("https://{}@git.example/x", "dummy_token_0123456789"),
        ("url: /pay?to=7&api_key={}&n=2 (500)", "abc"),
        ("'https://s.example/f?X-Amz-Signature={}'", "0f"),
        ("/login?next=/pay?accessToken={}", "abc"),
        ("host=db password={} port=1", "a;b&c"),
        ("host=db password = '{}' port=1", "a \\' b"),
        ("OSError('user=u password={}')", "pw"),
        ("Server=db;Pwd={};User Id=u", "{a; b}"),
        ("AccountName=a;AccountKey={};EndpointSuffix=x", "YQ=="),
        ("{{'user': 'u', 'password': '{}'}}", "a b"),
        ("Authorization: Bearer {}", "dummy.token.0123456789"),
        ("{{'Authorization': 'Basic {}'}}", "dTpkdW1teQ=="),
        ("{{'x-api-key': '{}'}}", "dummy"),
        ("Client(secret_key={})", "dummy"),
        ("Login(password={})", "secret"),
        ("{{'token': '{}'}}", "dummy0123456789abc.def.ghi"),
        ("refused client_secret: {}.", "dummy-0123456789"),
    ],
)
def test_a_credential_is_known_by_its_place(shape, secret):
    masked = shape.format("***")
    assert mask_secrets(shape.format(secret)) == mask_secrets(masked) == masked


ORDINARY = """1 of 100000 rows is true, and disabled on 2015-01-15 for customer_id in production.
File "/run/secrets/bank.pem", ~/keys/bank, /tmp/Keys/A in lazy_dagster; run lazy-dagster.
https://bank.example:8443/@me?partition_key=7&monkey=1 postgresql://user@host/db?blobs=s3://b/p
http://[::1]:80/a@b ["http://h:80","me@bank.example"] Plan(key='k', password=None) PWD=/srv
Give password= or token=, not key=. The password: wrong. Unexpected token: 'end_of_the_statement'
connect(password=password, api_key=self.api_key, secret=os.environ["S"], has_password=False)"""


@pytest.mark.parametrize(
    "value",
    [
        *("", "1", "true", "disabled", "100000", "2015-01-15", "dagster"),
        *("/run/secrets/bank.pem", "~/keys/bank", "/tmp/Keys/A"),
    ],
)
def test_an_ordinary_value_garbles_nothing(value, monkeypatch):
    monkeypatch.setenv("BANK_SECRET", value)
    remember_secret(value)
    assert mask_secrets(ORDINARY) == ORDINARY


@pytest.mark.parametrize(
    "name",
    [
        "SORT_KEY",
        "SECRET_NAME",
        "KEYBOARD",
        "TOKENIZER",
        "AUTHOR",
        "JOIN_KEYS",
        "KEY_COLUMN",
        "AUTH_PROVIDER",
        "MAX_OUTPUT_TOKENS",
    ],
)
def test_an_ordinary_name_garbles_nothing(name, monkeypatch):
    monkeypatch.setenv(name, "customer_id")
    assert mask_secrets(ORDINARY) == ORDINARY


def test_the_registrys_errors_are_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "dummy-4711")
    with pytest.raises(RegistryError, match=r"There is no registry at .*/\*\*\*\.$"):
        Registry(tmp_path / "dummy-4711", create=False)


def test_a_password_that_is_a_word_is_masked_where_it_stands_alone(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "postgres")
    assert mask_secrets(r"postgresql: 'postgres', 'a\npostgres'") == r"postgresql: '***', 'a\n***'"


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "token=",
        "://a:",
        "://a:b@",
        "@",
        "?a=",
        "?a",
        "password=",
        "password='",
        "secret={",
        ")",
        "\\",
    ],
)
@pytest.mark.parametrize("start", ["x://u:p", "password=", "password='"])
def test_a_long_text_takes_linear_time(start, unit, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "aaaaaaab1")
    began = time.process_time()
    mask_secrets(start + unit * (200_000 // len(unit)))
    assert time.process_time() - began < 2
