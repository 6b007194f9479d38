"""What a trust check costs: `python benchmarks/trust.py`. Medians, against a temporary folder."""

import asyncio
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from hexgate.identity import LocalIssuer, TrustChecker, identity_key
from hexgate.signing import SigningKey

CALLS = 5_000
ROUNDS = 21


def median(call: Callable[[], object], number: int = CALLS) -> float:
    return statistics.median(timeit.repeat(call, number=number, repeat=ROUNDS)) / number


async def median_async(checker: TrustChecker) -> float:
    rounds = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        for _ in range(CALLS):
            await checker.check_async()
        rounds.append((time.perf_counter() - started) / CALLS)
    return statistics.median(rounds)


def main(workspace: Path) -> None:
    os.environ.update(OPENENTITY_HOME=str(workspace / "identity"), OPENENTITY_KEYCHAIN="off")
    team, did = LocalIssuer(SigningKey(), workspace / "trust"), identity_key().did
    team.attest_tier(did, 2)
    team.attest_posture(did, "pass")

    def new_checker() -> TrustChecker:
        return TrustChecker(folder=team.folder.path, issuers=[team.key.did], home=workspace / "state")

    def show(name: str, seconds: float) -> None:
        print(f"{name:<40}{seconds * 1e6:>10.1f} µs")

    checker = new_checker()
    if checker.check() is not None or checker.check(min_tier=3) is None:
        raise SystemExit("the checker does not give the answers that are to be timed")
    show("cached, allowed", median(checker.check))
    show("cached, allowed, async", asyncio.run(median_async(checker)))
    show("cached, denied", median(lambda: checker.check(min_tier=3)))
    show("first check, 2 files", median(lambda: new_checker().check(), 1))
    for _ in range(198):
        team.attest_tier(SigningKey().did, 1)
    show("first check, 200 files", median(lambda: new_checker().check(), 1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
