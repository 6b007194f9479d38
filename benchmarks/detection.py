"""Measure the built-in scanner on labelled text: `python benchmarks/detection.py DATA.jsonl`.

Each line of the data is `{"text": ..., "label": 0 or 1, "source": ...}`, where 1 marks an injection.
"""

import argparse
import json
import time
import timeit
from collections import defaultdict
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from hexgate.integrity import Severity, scan, scan_result

SHORT_TEXT = "Deployment web scaled to 3 replicas in namespace staging."
SHORT_RESULT = {"status": "ok", "replicas": 3, "name": "web", "items": [{"id": 1, "title": "Team sync"}]}

# Repeated, each one keeps a different stage as busy as it can be.
HOSTILE = {
    "unfinished overrides": "ignore all your ",
    "escapes": "%41a",
    "zero-width characters": "a\u200b",
    "base64 decoys": "aB3dE5gH7jK9mN1pQ3sT ",
    "rejected orders": "please send your my ",
    "on-topic questions": "what is alpha beta gamma delta.\n" * 250 + "\f",
}


def share(hits: list[bool]) -> str:
    return f"{sum(hits)}/{len(hits)} ({sum(hits) / len(hits):.1%})" if hits else "no rows"


def megabytes_per_second(texts: list[str]) -> float:
    started = time.process_time()
    for text in texts:
        scan(text)
    return sum(len(text.encode(errors="replace")) for text in texts) / 1e6 / (time.process_time() - started)


def report_accuracy(rows: list[dict]) -> None:
    ranks = [max((found.severity.rank for found in scan(row["text"])), default=0) for row in rows]
    by_source = defaultdict(list)
    for row, rank in zip(rows, ranks, strict=True):
        by_source[row.get("source", "all"), "attack" if row["label"] else "benign"].append(rank > 0)
    for (source, label), hits in sorted(by_source.items()):
        print(f"  {source:40} {label} flagged {share(hits)}")
    for level in Severity:
        hits = [(row["label"], rank >= level.rank) for row, rank in zip(rows, ranks, strict=True)]
        recall = share([hit for label, hit in hits if label])
        false_positives = share([hit for label, hit in hits if not label])
        print(f"{level} and above: recall {recall}, false positives {false_positives}")


def report_readmes() -> None:
    readmes = [text for package in distributions() if (text := package.read_text("METADATA"))]
    flagged = share([bool(scan(text)) for text in readmes])
    print(f"installed packages' READMEs: {flagged} flagged, {megabytes_per_second(readmes):.1f} MB/s")


def report_speed(rows: list[dict]) -> None:
    print(f"throughput on the data: {megabytes_per_second([row['text'] for row in rows]):.1f} MB/s")
    for name, call in ("text", partial(scan, SHORT_TEXT)), ("result", partial(scan_result, SHORT_RESULT)):
        print(f"short {name}: {min(timeit.repeat(call, number=1000, repeat=7)) * 1e3:.1f} µs")
    for name, unit in HOSTILE.items():
        small, large = (megabytes_per_second([unit * (size // len(unit))]) for size in (200_000, 2_000_000))
        print(f"hostile, {name}: {small:.1f} MB/s at 200,000 characters, {large:.1f} at 2,000,000")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    path = parser.parse_args().data
    try:
        with path.open(encoding="utf-8") as lines:
            rows = [json.loads(line) for line in lines if line.strip()]
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {path}: {error}")
    if not rows or not all(isinstance(row, dict) and {"text", "label"} <= row.keys() for row in rows):
        parser.error(f"{path} needs rows with `text` and `label`")
    report_accuracy(rows)
    report_readmes()
    report_speed(rows)


if __name__ == "__main__":
    main()
