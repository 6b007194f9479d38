"""Sends one receiver's stored notices, on a thread of its own, so that it delays no call and no other receiver."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
import weakref
from functools import partial

from hexgate.notices import outbox
from hexgate.notices.receivers import Receiver
from hexgate.store import Store, StoreError

logger = logging.getLogger("hexgate")

POLL_SECONDS = 1.0
# The wait after each failed try. The try after the last wait is the final one.
RETRY_SECONDS = (1, 2, 5, 15, 60, 300, 900, 1800, 3600, 7200)
# A worker that dies while it sends leaves its notice to another after this long.
CLAIM_SECONDS = 120.0
EXIT_SECONDS = 5.0

# Senders with work of this process's own. This keeps them alive after their runner or `Control` is gone.
_busy: set[Sender] = set()
_lock = threading.Condition()


class Sender:
    """Its thread ends when nothing refers to it any more."""

    def __init__(self, store: Store, receiver: Receiver, console: str) -> None:
        self.receiver = receiver
        self._store, self._console = store, console
        self._woken = threading.Event()
        self._process: int | None = None
        self._store_is_down = False

    def start(self) -> None:
        with _lock:
            if self._process == os.getpid():
                return
            self._process, self._woken = os.getpid(), threading.Event()
            work = partial(_keep_sending, weakref.ref(self), self._woken)
            try:
                threading.Thread(target=work, name="hexgate-notices", daemon=True).start()
            except RuntimeError:
                # Python is shutting down. The notices are stored, and the next process sends them.
                self._process = None

    def wake(self) -> None:
        """Say that a notice has been committed."""
        self.start()
        with _lock:
            _busy.add(self)
            self._woken.set()

    def send_due(self) -> float:
        """Try each notice whose time has come. Returns how long to wait before looking again."""
        self._woken.clear()
        wait = POLL_SECONDS
        try:
            look = partial(outbox.next_unsent, receiver=self.receiver.key)
            while (notice := self._store.run_now(look, write=False)) and notice.due <= time.time():
                self._try(notice)
            wait = min(wait, notice.due - time.time()) if notice else wait
            self._store_is_down = False
        except StoreError as error:
            if not self._store_is_down:
                logger.error("Notices wait, because %s", error)
            self._store_is_down = True
        with _lock:
            if not self._woken.is_set():
                _busy.discard(self)
                _lock.notify_all()
        return wait

    def _try(self, notice: outbox.Unsent) -> None:
        receiver, write = self.receiver, partial(self._store.run_now, write=True)
        if not write(lambda tx: outbox.claim(tx, receiver.key, notice, time.time() + CLAIM_SECONDS)):
            return
        link = f"Open: {self._console}/approvals/{notice.request}\n" if self._console else ""
        again = None
        # More tries than this mean that a worker died in the final one.
        if notice.tries > len(RETRY_SECONDS) or not receiver.send(notice.title, link + notice.body):
            if notice.tries < len(RETRY_SECONDS):
                again = time.time() + RETRY_SECONDS[notice.tries]
                logger.warning(
                    "%s did not take a notice of %s. It will be tried again.", receiver.name, notice.request
                )
            else:
                logger.error(
                    "%s did not take a notice of %s. That was the last try.", receiver.name, notice.request
                )
        write(lambda tx: outbox.settle(tx, receiver.key, notice, again))


def wait_for_first_tries() -> None:
    """Give what this process has written one try. A command would otherwise end before its answer is sent."""
    with _lock:
        _lock.wait_for(lambda: not _busy, EXIT_SECONDS)


def _keep_sending(reference: weakref.ref[Sender], woken: threading.Event) -> None:
    while sender := reference():
        wait = sender.send_due()
        del sender
        woken.wait(wait)


def _in_child() -> None:
    global _lock
    _lock = threading.Condition()
    _busy.clear()


atexit.register(wait_for_first_tries)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
