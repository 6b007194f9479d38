"""EIP-712 proofs, which did:pkh issuers use. They need the `ethereum` extra."""

import re

from hexgate.identity.errors import InvalidObjectError

_SIGNATURE = re.compile(r"(?:0x)?([0-9a-fA-F]{128})(00|01|1[bcBC])")


def checksum_address(address: str) -> str | None:
    """The address in the mixed case that wallets write (EIP-55), or None without the `ethereum` extra."""
    try:
        from eth_utils.address import to_checksum_address

        return to_checksum_address(address.lower())
    except ImportError:
        return None


def recover_address(kind: str, body_hash: bytes, created: str, proof_value: str) -> str:
    """The lowercase address that signed an object of this type and hash."""
    try:
        from eth_hash.auto import keccak
        from eth_keys.datatypes import Signature
        from eth_keys.exceptions import BadSignature
        from eth_utils.exceptions import ValidationError

        domain_type = keccak(b"EIP712Domain(string name,string version)")
    except ImportError:
        raise InvalidObjectError("a did:pkh proof needs Hexgate's `ethereum` extra") from None
    match = _SIGNATURE.fullmatch(proof_value)
    if match is None:
        raise InvalidObjectError("its signature is not 65 bytes of hex")
    object_type = keccak(b"OpenEntityObject(string objectType,bytes32 canonicalHash,string created)")
    domain = keccak(domain_type + keccak(b"Open Entity") + keccak(b"1"))
    fields = keccak(object_type + keccak(kind.encode()) + body_hash + keccak(created.encode()))
    try:
        signature = Signature(bytes.fromhex(match[1]) + bytes([int(match[2], 16) % 27]))
        signer = signature.recover_public_key_from_msg_hash(keccak(b"\x19\x01" + domain + fields))
    except (BadSignature, ValidationError):
        raise InvalidObjectError("its signature does not match") from None
    return str(signer.to_address())
