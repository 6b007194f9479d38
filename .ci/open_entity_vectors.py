"""Check Hexgate against Open Entity's published test vectors: `python .ci/open_entity_vectors.py FOLDER`.

FOLDER is a copy of `test-vectors/` from github.com/moltbot-den/openentity. Nothing is fetched.
"""

import hashlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from hexgate.identity.didweb import WebKeys
from hexgate.identity.proofs import KeyFinder, own_key, sign, verify
from hexgate.identity.wire import Json, digest, parse_timestamp
from hexgate.runtime import HexgateError
from hexgate.signing import SigningKey

OBJECTS = ("attestation", "claim-liveness", "declaration", "entity-document", "record-1")


def verifies(signed: Json, signer: str, find_keys: KeyFinder = own_key) -> bool:
    try:
        verify(signed, signer, find_keys)
    except HexgateError:
        return False
    return True


def web_case_holds(case: Json) -> bool:
    fetched = []

    def fetch(url: str) -> Json:
        fetched.append(url)
        return dict(case["document"])

    valid = verifies(case["attestation"], case["attestation"]["issuer"], WebKeys(time.time, fetch))
    return valid == case["expect"]["ok"] and fetched == [case["url"]]


def checks(folder: Path) -> Iterator[tuple[str, bool]]:
    def load(name: str) -> Json:
        return dict(json.loads((folder / f"{name}.json").read_bytes()))

    keys = {}
    for name in ("keys", "did-web-1/keys"):
        for label, entry in load(name).items():
            if isinstance(entry, dict):
                key = SigningKey(bytes.fromhex(entry["seed"]))
                keys[key.did] = key
                same = key.public.raw.hex() == entry["publicKeyHex"] and entry.get("eid", key.did) == key.did
                yield f"{name}: {label}", same
    for name in OBJECTS:
        vector = load(name)
        signed = vector["object"]
        body = {field: value for field, value in signed.items() if field != "proof"}
        signer, created = signed.get("issuer") or signed["eid"], parse_timestamp(signed["proof"]["created"])
        yield f"{name}: hash", digest(signed).hex() == vector["sha256"]
        yield f"{name}: bytes", digest(body) == hashlib.sha256(vector["unsigned_canonical"].encode()).digest()
        yield f"{name}: verifies", verifies(signed, signer)
        yield f"{name}: signs alike", sign(body, keys[signer], created) == signed
        yield f"{name}: fails once altered", not verifies(signed | {"extra": 1}, signer)
    for case in load("did-web-1/vectors")["cases"]:
        yield f"did:web: {case['name']}", web_case_holds(case)


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        results = dict(checks(Path(arguments[0])))
    except OSError as error:
        print(f"cannot read {error.filename}: {error.strerror}", file=sys.stderr)
        return 2
    failed = [name for name, passed in results.items() if not passed]
    for name in failed:
        print(f"FAILED {name}")
    print(f"{len(results) - len(failed)} of {len(results)} Open Entity vector checks pass")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
