from pathlib import Path

import jsonschema
import pytest
import yaml

from hexgate import HexgateContext, PolicyEnforcer, PolicyError, load_policy_set
from hexgate.policy.load.file_format import json_schema
from tests.policy.asking import VECTORS, load

# What a schema can see: the rest needs expressions to be parsed or names to be resolved.
FAULTS_OF_SHAPE = {"unknown-key", "unknown-value", "wrong-type", "missing-key", "empty"}


def replay(vector, content):
    Path("policy.yaml").write_bytes(content)
    try:
        enforcer = PolicyEnforcer(load_policy_set("policy.yaml"))
    except PolicyError:
        return vector["expect"] if vector.get("or_load_error") else "load_error"
    caller = HexgateContext(user_id="u", user_roles=vector["roles"], attributes=vector["attributes"])
    with caller.sync_scope():
        return enforcer.decide(vector["tool"], vector["args"]).outcome.value


@pytest.mark.parametrize("saved", ["as given", "with a BOM and CRLF"])
def test_all_400_vectors_give_their_expected_outcome(saved):
    def content(text):
        if saved == "as given":
            return text.encode()
        return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\n", "\r\n").encode("utf-8-sig")

    assert len(VECTORS) == 400
    found = {vector["id"]: replay(vector, content(vector["policy"])) for vector in VECTORS}
    assert found == {vector["id"]: vector["expect"] for vector in VECTORS}


def test_the_schema_accepts_what_loads_and_refuses_faults_of_shape():
    jsonschema.Draft7Validator.check_schema(json_schema())
    validator = jsonschema.Draft7Validator(json_schema())
    seen = {True: 0, False: 0}
    for text in dict.fromkeys(vector["policy"] for vector in VECTORS):
        try:
            load(text)
            loads = True
        except PolicyError as error:
            loads = False
            # An operand of the wrong type is a fault inside an expression.
            if all(f.code not in FAULTS_OF_SHAPE or f.message.startswith("this is a") for f in error.faults):
                continue
        assert validator.is_valid(yaml.safe_load(text) or {}) is loads, text
        seen[loads] += 1
    assert seen[True] > 100
    assert seen[False] > 8
