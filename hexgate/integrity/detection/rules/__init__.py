"""The built-in rules, by where they apply."""

from hexgate.integrity.detection.rules import commands, languages, orders, stray, takeover

MESSAGE_RULES = (*takeover.RULES, *languages.RULES)
DATA_RULES = (*MESSAGE_RULES, *orders.RULES, *commands.RULES, *stray.RULES)

__all__ = ["DATA_RULES", "MESSAGE_RULES"]
