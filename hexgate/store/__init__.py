"""Transactions and tables. One contract, kept by SQLite for one host and by Postgres for many."""

from hexgate.store.contract import Store
from hexgate.store.opening import open_store
from hexgate.store.transaction import StoreError, Transaction, Work

__all__ = ["Store", "StoreError", "Transaction", "Work", "open_store"]
