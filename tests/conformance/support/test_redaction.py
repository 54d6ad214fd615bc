import pytest

from threadstore.conformance.support.redaction import Redactor, redact_document

SECRET = "Zq9xSecret7"


@pytest.mark.parametrize(
    "password",
    ["hunter2", "p@ssword", "a/b:c?d#e", "123/456", "p%40ss", "a b'c\"", "a://b", "x" * 3000, "пароль"],
)
@pytest.mark.parametrize("url", ["pg://me:{}@db:5432/x", "pg://:{}@[::1]/x", "mongodb+srv://me@corp:{}@a,b/"])
def test_url_password_with_any_characters_is_masked(url, password):
    redact = Redactor([url.format(password)])
    assert redact(url.format(password)) == url.format("***")
    assert redact(f"the password {password} is wrong") == "the password *** is wrong"


@pytest.mark.parametrize(
    "command",
    [
        "node p.js --url=pg://me:{}@db --mail a@b",
        "node p.js 'pg://db/x?password={}&ssl=1'",
        "env PGPASSWORD={} node p.js",
        "node p.js --db-password {}",
        "node p.js 'host=db password={} user=me'",
        "sh -c 'cd x && node p.js --password {} -v'",
        "node p.js pg://a:{0}@one pg://b:{0}@two",
        "env DB_PASS={} node p.js",
        "env DB=libsql://db?authToken={} node p.js",
        "node p.js --api-key {} --verbose",
        "node p.js --token={}",
        "./store app:{}@tcp(db:3306)/threads",
    ],
)
def test_command_password_is_masked(command):
    redact = Redactor(["--command", command.format("hunter2")])
    assert redact(command.format("hunter2")) == command.format("***")
    assert redact("tried hunter2.") == "tried ***."


def test_decoded_encoded_and_split_password_is_masked():
    redact = Redactor(["pg://me:open%20up@sesame@db"])
    assert redact("open up@sesame, open%20up%40sesame, host 'sesame@db'") == "***, ***, host '***@db'"


def test_password_equal_to_user_name_is_not_revealed():
    url = "postgres://postgres:postgres@db"
    assert Redactor([url], {"PGPASSWORD": "postgres"})(url) == "postgres://postgres:***@db"


@pytest.mark.parametrize(
    "text",
    [
        "https://host:8080/@me",
        "sqlite:///C:/a@b.db",
        "pg://me@db:5432",
        '{"a":"http://h:1","b":"me@x"}',
        "latest",
        "invalid_token: $.messages.token: must be a string",
        "duplicate key: scopeKey=acme",
        "a bypass=1 and 3 passed: all",
    ],
)
def test_text_without_credentials_is_unchanged(text):
    assert Redactor(["pg://me:test@db"])(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "connect failed: {{'user': 'app', 'password': '{}'}}",
        '{{"apiKey": "{}", "region": "eu"}}',
        'body: "{{\\"secret\\": \\"{}\\"}}"',
        "Authorization: Bearer {}",
        "{{'Authorization': 'Basic {}'}}",
        "password: {}",
        "ConnectionParams(dbPass='{}')",
        "Endpoint=https://db;AccountKey={};",
        "GET /table?X-Amz-Signature={}&a=1",
        "https://{0}{0}@example.test/x",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_labelled_credential_is_masked_without_being_known(text):
    assert SECRET not in Redactor()(text.format(SECRET))


@pytest.mark.parametrize(
    "environment",
    [
        {"DB_PASS": SECRET},
        {"TURSO_AUTH_TOKEN": SECRET},
        {"AWS_SECRET_ACCESS_KEY": SECRET},
        {"SUPABASE_KEY": SECRET},
        {"DATABASE_URL": f"pg://app:{SECRET}@db/threads"},
    ],
)
def test_environment_credential_is_masked_without_a_label(environment):
    assert Redactor([], environment)(f"login as app with {SECRET} failed") == "login as app with *** failed"


def test_environment_switches_and_paths_are_not_masked(tmp_path):
    environment = {"USE_AUTH": "true", "SORT_KEY": "created", "APP_CREDENTIALS": str(tmp_path), "PWD": "here"}
    text = " ".join(environment.values())
    assert Redactor([], environment)(text) == text


def test_document_is_redacted_before_it_is_shortened():
    document = {"summary": "x " * 295 + SECRET * 3, "detail": f"password={SECRET * 3}"}
    assert SECRET[:4] not in str(redact_document(document, Redactor()))


def test_redaction_leaves_constants_and_requests_unchanged():
    document = {"verdict": "pass", "request": {"text": "password=pass"}, "note": "wrong: pass"}
    assert redact_document(document, Redactor(["pg://app:pass@db"])) == {**document, "note": "wrong: ***"}


@pytest.mark.parametrize(
    "unit", ["://", "://a:", "a:", "://a:b@", "@", "password=", "password='", 'pwd="a', "s", "bearer ", "a-"]
)
def test_adversarial_text_is_redacted_without_quadratic_backtracking(unit):
    """A quadratic pattern would take about 10^10 steps on this input, which stalls the test run."""
    text = "://" + unit * (200_000 // len(unit)) + " ssssssssssst"
    assert not Redactor(["pg://me:ssssssssssst@db"])(text).endswith("ssssssssssst")
