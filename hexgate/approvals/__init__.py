"""Held calls, and the grants that let each through once."""

from hexgate.approvals.requests import ApprovalError, ApprovalRequest

__all__ = ["ApprovalError", "ApprovalRequest"]
