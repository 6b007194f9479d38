"""How many secrets masking misses, and how many harmless values it hides, on a model-labelled set.

python benchmarks/masking.py [--part tuning] [--detect-secrets PATH] [--list]
"""

import argparse
import json
import random
import re
import string
import subprocess
import tempfile
import timeit
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hexgate.audit.masking import Masker

SEED = 1
PARTS = ("tuning", "held-out", "later")
ALPHABETS = {
    "an": string.ascii_letters + string.digits,
    "b64": string.ascii_letters + string.digits + "+/",
    "hex": "0123456789abcdef",
    "num": "123456789",
    "up": string.ascii_uppercase + "234567",
}
WORDS = ["amber", "falcon", "garden", "harbor", "lemon", "meadow", "orbit", "pepper", "tiger", "walnut"]
TIMED = {
    "three short arguments": {"service": "checkout", "replicas": 3, "env": "staging"},
    "an email": {
        "to": "ana@example.test",
        "subject": "Your refund for order 1042",
        "body": "Hello Ana, we have sent 49.90 EUR back to you. It should arrive within five days.",
    },
    "nested arguments": {
        "url": "https://api.example.test/v1/items?page=2",
        "filter": {"tags": ["new", "sale"], "price": {"max": 100}},
        "columns": ["id", "name", "price"],
    },
    "a password": {"user": "ana", "password": "falcon-2027"},
}


@dataclass(frozen=True)
class Case:
    line: str
    args: dict
    secrets: list[str]
    part: str


def made(kind, rng):
    """A fake value of this kind."""

    def draw(alphabet, length):
        return "".join(rng.choices(ALPHABETS[alphabet], k=length))

    if ":" in kind:
        alphabet, length = kind.split(":")
        return draw(alphabet, int(length))
    start = "4" + draw("num", 14)
    total = sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(start))
    return {
        "pw": draw("an", 14),
        "sym": draw("an", 5) + rng.choice("!#%^*") + draw("an", 4) + rng.choice("@$&?") + draw("an", 3),
        "word": rng.choice(WORDS) + draw("num", 2),
        "letters": "".join(rng.sample(WORDS, 2)),
        "phrase": " ".join(rng.sample(WORDS, 6)),
        "ssn": "-".join(draw("num", length) for length in (3, 2, 4)),
        "uuid": "-".join(draw("hex", length) for length in (8, 4, 4, 4, 12)),
        "card": start + str(-total % 10),
        "jwt": f"eyJ{draw('an', 30)}.eyJ{draw('an', 60)}.{draw('an', 43)}",
        "pem": "-----BEGIN {0}-----\n{1}\n-----END {0}-----".format("PRIVATE KEY", draw("b64", 64)),
    }[kind]


def cases():
    """Every third value is held out. The "later" values were written once the rules were finished."""
    found, secret, later = [], False, False
    for line in Path(__file__).with_name("masking_values.txt").read_text("utf-8").splitlines():
        if line.startswith(("# ", "## ")):
            secret, later = line.startswith("# secret"), line.endswith("later")
            continue
        rng, parts, values = random.Random(f"{SEED}{line}"), re.split("[«»]", line), []
        for at in range(1, len(parts), 2):
            prefix, _, kind = parts[at].rpartition("|")
            values.append(made(kind, rng))
            parts[at] = prefix + values[-1]
        text = "".join(parts).replace("⏎", "\n")
        args = json.loads(text[2:]) if text.startswith("@ ") else {"text": text}
        part = "later" if later else "held-out" if len(found) % 3 == 2 else "tuning"
        found.append(Case(line, args, values if secret else [], part))
    return found


def hexgate_is_wrong(case):
    """A secret is missed if any six characters in a row are left. A harmless value must not change at all."""
    masked = Masker(shorten=False).arguments(case.args)
    if not case.secrets:
        return masked != case.args
    left = json.dumps(masked)
    return any(each[at : at + 6] in left for each in case.secrets for at in range(max(1, len(each) - 5)))


def flagged_by_detect_secrets(program, chosen):
    """The lines of the cases in which it reports anything. It need not find the right text."""
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(chosen):
            Path(folder, str(number)).write_text(case.args.get("text") or json.dumps(case.args, indent=1))
        command = [program, "-c", "1", "scan", "--all-files", "--no-verify"]
        report = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    return {chosen[int(name)].line for name in json.loads(report)["results"]}


def score(name, chosen, is_wrong, listed):
    for secret, what in ((True, "secrets missed"), (False, "harmless values masked")):
        group = [case for case in chosen if bool(case.secrets) == secret]
        wrong = [case.line for case in group if is_wrong(case)]
        print(f"{name}: {len(wrong)} of {len(group)} {what} ({len(wrong) / len(group):.1%})")
        for line in wrong if listed else ():
            print("   ", line)


def speed():
    for name, args in TIMED.items():
        best = min(
            timeit.repeat(partial(lambda args: Masker().arguments(args), args), number=200, repeat=100)
        )
        print(f"Masking {name}: {best / 200 * 1e6:.1f} µs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, help="score only this part")
    parser.add_argument("--detect-secrets", metavar="PATH", help="the detect-secrets program to compare with")
    parser.add_argument("--list", action="store_true", help="print each value that Hexgate gets wrong")
    options = parser.parse_args()
    for part in [options.part] if options.part else PARTS:
        chosen = [case for case in cases() if case.part == part]
        score(f"Hexgate, {part}", chosen, hexgate_is_wrong, options.list)
        if options.detect_secrets:
            flagged = flagged_by_detect_secrets(options.detect_secrets, chosen)
            wrong = {case.line for case in chosen if (case.line in flagged) != bool(case.secrets)}
            score(f"detect-secrets, {part}", chosen, lambda case, wrong=wrong: case.line in wrong, False)
    speed()


if __name__ == "__main__":
    main()
