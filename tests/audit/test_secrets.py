"""Each kind of secret is masked with nothing around it, and each kind of harmless value is left alone."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hexgate.audit.masking import Masker
from hexgate.audit.secrets import MASK, mask_text

SECRET = "Zq07xK9vTw4Lm"
JWT = "eyJhbGciOiJI.eyJzdWIiOiIx." + SECRET
NAMES = [
    *(
        "password",
        "DB_PASS",
        "DBPassword",
        "SECRET_KEY_BASE",
        "X-Api-Key",
        "apikey",
        "MYSQL_PWD",
        "cvv",
        "ssn",
    ),
    *("social_security_number", "socialSecurityNumber", "client.secret", "GITHUB_TOKEN", "password_replica"),
    *("password_reset_token", "card-number", "PASSWORD2", "credentials", "recovery_code"),
]
HARMLESS = {
    "authorization_amount": "9500",
    "credit_card_limit": "50000",
    "from_token": "USDC",
    "token": "ETH",
    "authorization_number": "PA-2027-0042",
    "existingSecret": "postgres-login",
    "to_token": "0x" + "ab12" * 10,
    "api_key_id": "prod-billing",
    "secret_version": "3",
    "password_expiry_days": "9999",
    "cookie_consent": "rejected",
    "idempotency_key": SECRET * 2,
    "public_key": SECRET * 2,
    "ssh_key": "did:key:z6Mk" + SECRET,
    "private_key": "/etc/ssl/app.key",
    "password": "${DB_PASSWORD}",
    **dict.fromkeys(
        ("nextToken", "NextContinuationToken", "continuation_token", "nextPageToken"), SECRET * 2
    ),
}
# N is the name, and V the value.
TEXT_FORMS = [
    "N=V",
    "export N='V' && make",
    'N = "V"',
    "a: 1\nN: V\nb: 2",
    "N: |\n  V\nb: 2",
    '{"N": "V", "n": 1}',
    '{"N": ["V"]}',
    "{'N': 'V'}",
    '[{"Name": "N", "Value": "V"}]',
    '{"value": "V", "name": "N"}',
    '[["Accept", "x"], ["N", "V"]]',
    "env:\n- name: N\n  value: V\n- name: MODE\n  value: prod",
    "ParameterKey=N,ParameterValue=V ParameterKey=Env,ParameterValue=prod",
    "<a><N>V</N><b>1</b></a>",
    '<add key="N" value="V"/>',
    '<entry key="N">V</entry>',
    "<p><name>N</name><value>V</value></p>",
    "app --N V --user ana",
    "app --N=V --user ana",
    "args:\n- --N\n- V\n- --verbose",
    "https://x.test/a?N=V&page=2",
]
DATA_FORMS = [
    {"N": "V"},
    {"env": [{"name": "N", "value": "V"}, {"name": "MODE", "value": "prod"}]},
    {"env": [{"Name": "N", "Value": "V"}]},
    {"env": [{"VALUE": "V", "KEY": "N"}]},
    {"parameters": [{"ParameterKey": "N", "ParameterValue": "V"}]},
    {"headers": [["N", "V"], ["Accept", "x"]]},
    {"argv": ["app", "--N", "V", "--user", "ana"]},
    {"argv": ["app", "--N=V"]},
]


def filled(form, name, value):
    text = json.dumps(form)
    for mark in ('"', "=", ":", "<", ">", " ", ",", "\\", "'"):
        text = text.replace(f"N{mark}", f"\0{mark}").replace(f"V{mark}", f"\1{mark}")
    return json.loads(text.replace("V&", "\1&").replace("\0", name).replace("\1", value))


@pytest.mark.parametrize("form", [*({"text": form} for form in TEXT_FORMS), *DATA_FORMS], ids=str)
def test_a_name_means_the_same_in_every_form(form):
    for name in NAMES:
        assert Masker().arguments(filled(form, name, SECRET)) == filled(form, name, MASK)
    for name, value in HARMLESS.items():
        assert Masker().arguments(filled(form, name, value)) == filled(form, name, value)


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_a_document_inside_a_json_string_is_masked_alike(form):
    def wrapped(value):
        return json.dumps({"text": filled(form, "db_password", value), "n": 1})

    assert mask_text(wrapped(SECRET)) == wrapped(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "PASSWORD=«a&b=c»\nHOST=db",
        "PASSWORD=«a;b,c#d(e]»",
        "PASSWORD=«" + "x1" * 400 + "» make",
        "PGPASSWORD=«letmein» psql",
        "password: «SuperSecret»",
        "password: «correct horse battery staple»",
        "password:\n  «hunter22»\nuser: ana",
        "password = «letmein»",
        "Server=db;Password=«a&b»;Encrypt=true",
        "user=ana&password=«letmein»&next=1",
        'API_TOKEN: str = "«abc»"',
        '{"credentials": {"a": "«b»", "c": "«d»"}}',
        "CREATE USER bob WITH PASSWORD '«it''s»' LOGIN",
        "create user bob identified by «letmein»;",
        "ALTER USER a IDENTIFIED WITH caching_sha2_password BY '«a b»'",
        "SET PASSWORD FOR bob = '«abc»'",
        "curl -sSu ana:«abc» https://x.test",
        "curl https://x.test \\\n  --user 'ana:«a b»'",
        'sh -c "mysql -uroot -p«abc» shop" && echo "done"',
        "sshpass -p «abc» ssh -p 22 web1",
        "docker login -u ana -p «abc» registry.test",
        "echo «abc» | docker login --password-stdin",
        "redis-cli -a «abc» ping",
        "redis-cli AUTH «abc»",
        "mysqladmin -u root password '«abc»'",
        "smbclient //files/share -U ana%«abc»",
        'ConvertTo-SecureString "«abc»" -AsPlainText -Force',
        'curl -b "«sid=abc»" https://x.test',
        "aws ssm put-parameter --name /db/password --value «abc» --overwrite",
        "INSERT INTO users (name, made, password) VALUES ('a, b', now(), '«abc»'), ('c', 1, '«def»');",
        'get(url, auth=("ana", "«abc»"))',
        '#define WIFI_PASSWORD "«abc»"',
        "<key>APIKey</key>\n<string>«abc»</string>",
        "jdbc:oracle:thin:scott/«abc»@db:1521/shop",
        "jdbc:sqlserver://db;password={«a;b#1»};encrypt=true",
        "postgres://app:«a/b»@db/shop",
        "postgres://app:«123/b@c»@db/shop",
        "smtp://ana@x.test:«abc»@mail.test",
        "app:«abc»@tcp(db:3306)/shop",
        "kind: Secret\ndata:\n  uri: «YWJj»\ntype: Opaque\n---\nkind: ConfigMap\ndata:\n  mode: prod\n",
        "Your password is «hunter22». Change it soon.",
        "social security number: «123-45-6789», name: Ana",
    ],
    ids=lambda text: text[:40],
)
def test_only_the_secret_is_masked(text):
    parts = text.replace("»", "«").split("«")

    assert mask_text("".join(parts)) == MASK.join(parts[::2])


def test_json_still_parses_after_a_number_is_masked():
    assert json.loads(mask_text('{"cvv": 123, "amount": 5}')) == {"cvv": MASK, "amount": 5}


@pytest.mark.parametrize(
    "argv",
    [
        ["/usr/bin/mysql", "-P", "3306", "-pV", "shop"],
        ["curl", "-u", "ana:V", "https://x.test"],
        ["sshpass", "-p", "V", "ssh", "-p", "22", "web1"],
        ["docker", "run", "-p", "80:80", "-e", "DB_PASS=V", "app"],
    ],
)
def test_a_password_is_found_by_its_place_among_arguments(argv):
    masker = Masker()

    assert masker.value([word.replace("V", SECRET) for word in argv]) == [w.replace("V", MASK) for w in argv]
    assert masker.altered


def test_a_kubernetes_secret_keeps_its_keys():
    secret = {"kind": "Secret", "metadata": {"name": "db"}, "data": {"uri": SECRET}}

    assert Masker().arguments(secret) == secret | {"data": {"uri": MASK}}


@pytest.mark.parametrize(
    "text",
    [
        "def login(user: str, password: str) -> bool:",
        "client = Client(api_key=api_key)",
        "connect(\n    password=db_password,\n    token=t\n)",
        "return password == client.expected(user)",
        "self.password = pw",
        'api_key = os.environ["API_KEY"]',
        "secret_key = settings.SECRET_KEY",
        "password: Optional[str] = None",
        "    token: OAuth2Token",
        "const token = await getToken(user);",
        'password = input("Password: ") or ask("Again")',
        'headers = {"Authorization": f"Bearer {token}"}',
        "if not password:\n    return",
        "    password: The password of the user.",
        'if text.startswith("-----BEGIN PRIVATE KEY-----"):\n    load(text)',
        "UPDATE users SET password = :password WHERE id = $1",
        "The fault was identified by Ana.",
        "token: ${{ secrets.GITHUB_TOKEN }}",
        "DB_PASSWORD=\nDB_HOST=db",
        "mysql -u app -p shop && mkdir -p build",
        "https://x.test:8443/users/@ana",
        "sk-learn-pipeline-templates",
        "Basic plan-2025",
        f'{{"nextPageToken": "{JWT}"}}',
    ],
)
def test_code_and_prose_are_left_alone(text):
    assert mask_text(text) == text


def test_harmless_data_is_left_alone():
    args = {
        "nextToken": JWT,
        "order_id": 4111111111111111,
        "columns": ["password", "email"],
        "properties": {"password": {"type": "string"}},
        "authorization_amount": 9500,
        "from_token": "USDC",
        "to_account": "USDC-treasury",
    }

    assert Masker().arguments(args) == args


def test_a_harmless_name_does_not_cover_a_key():
    key = "ghp_" + SECRET * 3

    assert Masker().arguments({"next_token": key, "key_id": key}) == {"next_token": MASK, "key_id": MASK}


PIECES = [
    *(
        "password",
        "token",
        "a_key",
        "--token",
        "cookie",
        "name: ",
        "value: ",
        "curl -u ",
        "mysql -p",
        "echo ",
    ),
    *(
        "identified by ",
        "kind: Secret",
        "data:",
        "://",
        "sk-",
        "eyJaaaaaa",
        "4111",
        "Bearer ",
        "?key=",
        " is ",
    ),
    *("\n  ", '\\"', "\\n", "- ", "</", "a1", "\ud800", *"=: \"'\\`[]{}()<>|,&;@$é\n"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_keeps_its_unmasked_parts_in_order(text):
    at = 0
    for part in mask_text(text).split(MASK):
        at = text.index(part.strip('\\"'), at)

    assert at <= len(text)


def calls_made(text):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        mask_text(text)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "unit",
    [
        "2222 ",
        "-sk-",
        "eyJaaaaaaa.",
        "://a:",
        "token ",
        'token="\\',
        'a_key=["',
        "curl ",
        "password=f(",
        "a_key>",
    ],
)
def test_twice_the_hostile_text_takes_twice_the_steps(unit):
    mask_text(unit * 100)

    assert calls_made(unit * 1000) < 2.2 * calls_made(unit * 500)
