"""All SQL. One contract, kept by SQLite for one host and by Postgres for many."""

from hexgate.store.contract import Store, StoreError, Transaction
from hexgate.store.opening import open_store

__all__ = ["Store", "StoreError", "Transaction", "open_store"]
