"""Goes through every caller and action, and gathers what differs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from importlib.util import find_spec

from hexgate.analysis.diff.coverage import uncompared
from hexgate.analysis.diff.flows import flow_changes
from hexgate.analysis.diff.report import Diff
from hexgate.analysis.diff.settings import guard_changes, input_changes
from hexgate.policy import PolicySet
from hexgate.runtime import UsageError

DEFAULT_SECONDS = 60.0

# Z3's terms live in one context, which two threads must not use at once.
_SOLVER = threading.Lock()


def diff_policies(
    old: PolicySet,
    new: PolicySet,
    *,
    seconds: float = DEFAULT_SECONDS,
    progress: Callable[[float], None] = lambda share: None,
) -> Diff:
    """Every way in which `new` treats some call more or less permissively than `old`, for any roles.

    What is not settled within `seconds` is undecided. `progress` is given each share of the work, out of
    1, as it is done. Raises `UsageError` if Z3 is not installed.
    """
    if find_spec("z3") is None:
        raise UsageError(
            "comparing policies needs Z3, which is the extra `analysis`; "
            'install it with `pip install z3-solver`, or `pip install ".[analysis]"` in the checkout'
        )
    with _SOLVER:
        from hexgate.analysis.diff.survey import Survey

        calls = Survey(old, new, time.monotonic() + seconds).run(progress)
    flows = flow_changes(old.tree.flow, new.tree.flow)
    return Diff(
        calls.widened + guard_changes(old.tree, new.tree, enabled=False) + flows.widened,
        calls.narrowed + guard_changes(old.tree, new.tree, enabled=True) + flows.narrowed,
        (
            *calls.undecided,
            *flows.undecided,
            *input_changes(old.tree, new.tree),
            *uncompared([old.tree, new.tree]),
        ),
    )
