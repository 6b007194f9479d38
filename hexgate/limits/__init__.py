"""Budgets, usage counts and bans."""

from hexgate.limits.bans import Ban
from hexgate.limits.budgets import Budget

__all__ = ["Ban", "Budget"]
