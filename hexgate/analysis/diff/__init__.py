"""Proof of what a policy change opens and closes.

Each difference between two policies becomes a question for Z3. The model given to it admits every real
call, and some that cannot exist: so "no such call" is a proof, and a call that it finds counts only once
the real engine agrees. All else is undecided.
"""

from hexgate.analysis.diff.compare import DEFAULT_SECONDS, diff_policies
from hexgate.analysis.diff.report import Change, Diff, Undecided

__all__ = ["DEFAULT_SECONDS", "Change", "Diff", "Undecided", "diff_policies"]
