"""Each name that the manual or an example of a release has shown stays where it was shown."""

import importlib

import pytest

RELEASED = {
    "hexgate": "ApprovalError ApprovalRequest Call Control Decision HexgateContext HexgateError Outcome"
    " PolicyEnforcer PolicyError PolicySet Refuse Rewrite StoreError load_policy_set mask_secrets parse_policy_set",
    "hexgate.adapters.google": "Coverage HexgateRunner MoltbotDenLiveness OpenEntityGate checkpoint mcp_toolsets"
    " open_entity_verified protect restore resume_message wrap_google_agent",
    "hexgate.adapters.google.openentity": "MoltbotDenLiveness OpenEntityGate mcp_toolsets open_entity_verified",
    "hexgate.adapters.google.surveying": "survey",
    "hexgate.analysis.calls": "make_call",
    "hexgate.analysis.check": "check",
    "hexgate.analysis.diff": "diff_policies",
    "hexgate.analysis.explain": "explain",
    "hexgate.analysis.learn": "learn",
    "hexgate.analysis.matrix": "matrix",
    "hexgate.analysis.replay": "replay",
    "hexgate.audit": "AuditLog VerificationError Verified verify_export",
    "hexgate.cli": "main",
    "hexgate.enforcer.reports": "session_reports",
    "hexgate.identity": "PUBLIC_ISSUERS ClaimType IdentityError InvalidObjectError Issuer LocalIssuer"
    " PresentationVerifier Reason ServiceError Standing TrustChecker TrustDenial identity_key present",
    "hexgate.integrity": "UNSCANNED Detector DetectorError Finding LiteLLMDetector Severity result_text"
    " run_detectors scan scan_message scan_result",
    "hexgate.runtime": "HexgateContext UsageError get_current_context",
    "hexgate.runtime.env_file": "load_env_file",
    "hexgate.runtime.home": "home_path make_home",
    "hexgate.runtime.text": "visible",
    "hexgate.signing": "SigningKey",
    "hexgate.testing": "PolicyCase ScriptedModel assert_covered assert_outcome call policy_cases say tool_results",
}


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_name_can_still_be_imported(module):
    found = importlib.import_module(module)

    assert [name for name in RELEASED[module].split() if not hasattr(found, name)] == []
