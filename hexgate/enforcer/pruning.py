"""What pruning deletes besides records."""

from collections.abc import Callable
from functools import partial

from hexgate.approvals import follow_ups, held_runs
from hexgate.approvals.sql import delete_expired
from hexgate.flow import shared_state
from hexgate.flow import sql as flow_sql
from hexgate.integrity.sql import forget_sessions, last_run
from hexgate.limits import ban_sql, budgets
from hexgate.notices import outbox
from hexgate.store import Store, Transaction
from hexgate.store.schema import IDLE_SECONDS


def forget_state(store: Store, before: float, now: float) -> None:
    """Delete what was last used before then, and can no longer affect a call. Runners get their turn meanwhile."""
    lapsed = min(before, now)
    store.write(partial(delete_expired, before=lapsed))
    store.write(follow_ups.forget)
    store.write(partial(outbox.forget, before=lapsed))
    store.write(partial(ban_sql.delete_lapsed, now=lapsed))
    _in_pages(store, partial(held_runs.forget_some, before=min(before, now - IDLE_SECONDS)))
    # Budgets come before sessions, whose rows tell which of them are still in use.
    _in_pages(store, partial(budgets.forget_some, before=before, now=now, last_run=last_run))
    store.write(partial(forget_sessions, before=before))
    while store.write(partial(flow_sql.forget_some, before=before)):
        pass
    _in_pages(store, partial(shared_state.forget_some, before=before))


def _in_pages(store: Store, page: Callable[[Transaction, str], str | None]) -> None:
    def step(after: str) -> str | None:
        return store.write(lambda tx: page(tx, after))

    after: str | None = ""
    while after is not None:
        after = step(after)
