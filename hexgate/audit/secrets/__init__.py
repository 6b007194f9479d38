"""Finds secrets: by the name that they go under, by their place in a command, and by their shape."""

from hexgate.audit.secrets.names import is_secret_name
from hexgate.audit.secrets.shapes import is_card_number
from hexgate.audit.secrets.text import MASK, mask_text

__all__ = ["MASK", "is_card_number", "is_secret_name", "mask_text"]
