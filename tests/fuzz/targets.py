"""A target for each parser. It returns whether the input was accepted, and raises only for a fault of ours."""

import json
from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from pathlib import Path

import yaml

from hexgate import HexgateContext, HexgateError, PolicyError, load_policy_set, parse_policy_set
from hexgate.analysis.cases import parse_cases, run_cases
from hexgate.audit import lines
from hexgate.audit.verification import verify_lines
from hexgate.identity import ClaimType, InvalidObjectError, Issuer, proofs, wire
from hexgate.identity.claims import Attestation, read_statement
from hexgate.identity.issuers import TrustedIssuers
from hexgate.identity.standing import Bar, Evidence, weigh
from hexgate.policy.document import parse_document
from hexgate.policy.faults import Faults, Source
from hexgate.policy.load.shapes import Value
from hexgate.runtime import Call
from hexgate.signing import SigningKey
from tests.policy.asking import VECTORS

POLICIES = Path(__file__).parents[2] / "policies"
DEVOPS = load_policy_set(POLICIES / "devops_agent.yaml")
KEY = SigningKey(bytes(32))
NOW = 1_800_000_000
CONSTS = {"n": 3, "s": "a+", "l": ["a", 1, None], "m": {"a": []}}
ARGUMENTS = [
    {},
    *({"x": x, "y": "a"} for x in (1, 1e308, "a", "/srv/a", "https://a.b/", None, [1, "a", []], CONSTS)),
]


def _printable(error):
    assert all(line.isprintable() for line in str(error).split("\n")), ascii(str(error))
    return False


def _decisions(loaded, tool, role):
    """Asks the judge itself, as `evaluate` would turn its crash into a denial."""
    caller = HexgateContext(user_id="ana", user_roles=[role])
    plan = loaded.plan(caller.user_roles, tool)
    outcomes = [plan.judge(Call(tool, args, caller)).outcome for args in ARGUMENTS]
    assert plan.possible or set(outcomes) == {"deny"}
    return outcomes


def document(data):
    """What we read without a fault is what PyYAML reads, so a policy means the same to other tools."""
    text, faults = data.decode(errors="replace"), Faults()
    try:
        ours = Value().read(parse_document(Source("p.yaml", text), faults), faults)
        faults.raise_errors()
    except PolicyError as error:
        return _printable(error)
    with suppress(yaml.YAMLError):
        theirs = yaml.load(text, yaml.CSafeLoader)
        assert json.dumps(ours, sort_keys=True) == json.dumps(
            {} if theirs is None else theirs, sort_keys=True
        )
    return True


def policy(data):
    text = data.decode(errors="replace")
    try:
        loaded = parse_policy_set(text)
    except PolicyError as error:
        return _printable(error)
    for warning in loaded.warnings:
        _printable(warning)
    for name, role in loaded.tree.roles.items():
        for tool in role.rules:
            _decisions(loaded, tool, name)
    if "\r" not in text and not text.startswith("\ufeff"):
        assert parse_policy_set("\ufeff" + text.replace("\n", "\r\n")).hash == loaded.hash
    return True


def expression(data):
    def outcomes(text):
        rule = {"mode": "allow", "constraints": [text]}
        written = json.dumps({"consts": CONSTS, "tools": {"t": rule}}, ensure_ascii=False)
        return _decisions(parse_policy_set(written), "t", "default")

    text = data.decode(errors="replace")
    try:
        holds, fails = outcomes(text), outcomes(f"not ({text})")
    except PolicyError as error:
        return _printable(error)
    assert ("allow", "allow") not in zip(holds, fails, strict=True)
    return True


def cases(data):
    try:
        report = run_cases(DEVOPS, parse_cases(Source("t.test.yaml", data.decode(errors="replace"))))
    except PolicyError as error:
        return _printable(error)
    for result in report.results:
        _printable(result)
        json.dumps(result.as_data(), allow_nan=False)
    return True


def _export():
    written, ends = [], {}
    for chain in ("a-1", "a-2"):
        ends[chain] = lines.Link(0, lines.GENESIS)
        for kind, fields in (("decision", {"tool": "t"}), ("pruned", {"through": {"a-1": 0}})):
            line, ends[chain] = lines.encode(chain, ends[chain], kind, fields)
            written.append(line)
    return "\n".join([*written, lines.sign_ends(KEY, lines.HEAD, ends, records=4)]).encode(), ends


EXPORT, ENDS = _export()


def _rehashed(line):
    body, found, _ = line.rpartition(b',"hash":"')
    return body + found + sha256(body).hexdigest().encode() + b'"}' if found else line


def export(data):
    """Anyone can mend a record's hash, so the input is also tried with that done."""
    accepted = False
    for content in (data, b"\n".join(map(_rehashed, data.split(b"\n")))):
        with suppress(HexgateError):
            verify_lines(BytesIO(content), [KEY.public], {"a-1": ENDS["a-1"]})
            assert content.split()[:-1] == EXPORT.split()[:-1]
            accepted = True
    return accepted


# Neither issuer's key is ever looked up.
ISSUERS = TrustedIssuers(
    [KEY.did, Issuer("did:web:issuer.invalid", keys=[KEY.did]), "did:pkh:eip155:1:0x" + "ab" * 20],
    frozenset(ClaimType),
    lambda: NOW,
)


def _statements():
    body = {"issuer": KEY.did, "created": wire.timestamp(NOW)}
    about = {"type": "Attestation", "subject": "did:key:other", "expires": wire.timestamp(NOW + 60)}
    claim = {"tier": 2, "score_band": "A", "severity": "high"}
    bodies = [body | about | {"claim_type": kind.value, "claim": claim} for kind in ClaimType]
    bodies.append(body | {"type": "Revocation", "attestation_sha256": "0" * 64})
    return [proofs.sign(each, KEY, NOW) for each in bodies]


STATEMENTS = _statements()
_WALLET = "did:pkh:eip155:1:0x" + "ab" * 20
_WALLET_PROOF = {
    "type": "EthereumEip712Signature2021",
    "verificationMethod": _WALLET,
    "proofValue": "0x" + "1b" * 65,
}
FORGED = STATEMENTS[0] | {"issuer": _WALLET, "proof": STATEMENTS[0]["proof"] | _WALLET_PROOF}


def attestation(data):
    """What fails to verify is still weighed, as bad news needs no proof."""
    try:
        statement = read_statement(wire.parse_object(data))
    except InvalidObjectError as error:
        return _printable(error)
    if isinstance(statement, Attestation) and ISSUERS.trusts(statement.issuer, statement.claim_type):
        for verified in (set(), {statement.sha256}):
            evidence = Evidence(
                eid=statement.subject,
                attestations=[statement],
                revocations=[],
                verified=verified,
                offered=verified,
                said_revoked=set(),
                withdrawn=False,
            )
            weigh(evidence, NOW, bands=None, require_liveness=True).against(Bar(0, False))
    if statement.issuer not in ISSUERS.by_did:
        return False
    try:
        ISSUERS.verify(statement)
    except InvalidObjectError as error:
        return _printable(error)
    assert statement.signed in STATEMENTS
    return True


_SMALL_POLICIES = [
    b"consts: &c {a: [1, 2.5, x]}\ntools:\n  t: {mode: allow, constraints: ['args.x in consts.a']}\n",
    b"roles:\n  a: &a {is_mixin: true, guards: {g: {enabled: no}}}\n  b: {<<: *a, is_mixin: false, inherits: [a]}\n",
    b"tools:\n  t: {mode: allow, file_scope: {arg: x, allowed_paths: ['/srv/**'], denied_paths: ['[!a-c]?']}}\n",
    b"tools:\n  't*': [{mode: allow, trust: {min_tier: 1}, limits: [{sum: args.x, max: 1.5, per: run, window: 1h}]}]\n",
    b"admission: {mode: allow}\nagents: {a: {mode: allow, via: [tool]}}\nskills: {s: {mode: deny}}\n",
    b"forbid:\n- tools: [t]\n  when: >\n    args.x == 1\n  reason: |\n    No.\nusage: {on_unavailable: deny}\n",
    b"flow:\n  untrusted: [a]\n  sinks: {t: {args: [x], otherwise: deny}}\ntools: {t: {mode: allow, redact: [x]}}\n",
]
_EXPRESSIONS = [
    b'args.x <= 1.5e3 and not (args.y in ["a", null] or args.x.a != {"a": [true]})',
    b'every(args.x, . not in consts.l or any(.a, count(.) > consts.n)) and "a" in user.roles',
    rb'matches(args.x, "(?i)^[a-z]{1,3}\\d\\pL$") or matches(args.y, consts.s) or startswith(role, tool)',
    b'any(args.x, . == null) or count(args) >= 2 and endswith(agent, "\\u00e9") or -0.5 < args.x.n or [] != args.y',
    b'user_usage.tool_calls_24h < 9 and "a" not in run.tools_used or integrity.score > 0.5 and user.id in args.x',
    b'within(args.x, "/srv") or host(args.x) in ["a.b", "::1"] or contains(args.y, ctx.a) or run.tool_calls < 3',
]
_CASES = [
    b"cases:\n- {tool: scale_deployment, roles: [operator], args: {replicas: 5, env: dev}, expect: allow}\n",
    b"cases:\n- {tool: agent.run, user: a, agent: b, attributes: {a: [1]}, facts: {run.tool_calls: 3}, expect: deny}\n",
    b"version: 1\ncases:\n- {name: a, tool: 'agent.tool:a', reason: rule, expect: deny, facts: {used.calls: 1}}\n",
]
_VECTORS = sorted({each["policy"].encode() for each in VECTORS if each["expect"] == "allow"})
_SCALARS = b"a: [0, -1, +2, 1.5, 1.e+3, .5, ~, True, '010', \"\\x41\", !!str 1, 1-2, 1a]\n? b\n: |-\n  c\n"
SEEDS = {
    document: [*(each.replace(b": no}", b": false}") for each in _SMALL_POLICIES), _SCALARS],
    policy: [
        *_SMALL_POLICIES,
        *_VECTORS,
        *(path.read_bytes() for path in sorted(POLICIES.glob("*_agent.yaml"))),
    ],
    expression: _EXPRESSIONS,
    cases: _CASES,
    export: [EXPORT],
    attestation: [json.dumps(each).encode() for each in (*STATEMENTS, FORGED)],
}
