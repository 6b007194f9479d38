"""Hexgate beside its rivals, in one run: `make bench`.

Each rival is installed in an environment of its own, with every address that it knows pointed at
loopback. All must reach the same decisions. The figures and the chart in docs/ are then rewritten.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks.rivals.chart import chart

ROOT = Path(__file__).resolve().parents[2]
OURS = "Hexgate"
CEL, PEER, EDICTUM = "CEL in Rust 0.10", "PyPI hexgate 0.3.4", "Edictum 0.19"
EDICTUM_FILE = "Edictum 0.19, log to a file"
TURNS = {"1/1": "One call, one tool", "10/1": "Ten calls, one tool", "3/20": "Three calls, twenty tools"}
# Each one's function in engines.py, and what to install for it.
CONTENDERS = {
    OURS: ("hexgate_adk", []),
    CEL: ("cel", ["common-expression-language==0.10.0"]),
    "CEL, on bare variables": ("cel_flat", ["common-expression-language==0.10.0"]),
    "Microsoft AGT core 5.0": ("agt", ["agent-governance-toolkit-core==5.0.0"]),
    PEER: ("pypi_hexgate", ["hexgate==0.3.4"]),
    EDICTUM: ("edictum", ["edictum[yaml]==0.19.0", f"google-adk=={version('google-adk')}"]),
    "cedarpy 4.12": ("cedar", ["cedarpy==4.12.2"]),
}
DECIDERS = list(CONTENDERS)
CONTENDERS[EDICTUM_FILE] = ("edictum_file", CONTENDERS[EDICTUM][1])
NOWHERE = "http://127.0.0.1:9"
QUIET = {
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "GOOGLE_API_USE_CLIENT_CERTIFICATE": "false",
}
RIVALS_QUIET = dict.fromkeys(("HEXGATE_API_URL", "HEXGATE_OTLP_ENDPOINT", "LANGFUSE_HOST"), NOWHERE)
IMPORT = (
    "import time, google.adk.runners, google.adk.agents.llm_agent, google.adk.tools.function_tool;"
    "start = time.perf_counter(); import hexgate.adapters.google; print((time.perf_counter() - start) * 1000)"
)


def python_for(label):
    name, packages = CONTENDERS[label]
    if not packages:
        return sys.executable
    folder = ROOT / ".venv-rivals" / name.removesuffix("_flat").removesuffix("_file")
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != repr(packages):
        print(f"Installing {label}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *packages], check=True)
        stamp.write_text(repr(packages))
    return folder / "bin/python"


def environment(label):
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "LANG")}
    return (
        kept
        | QUIET
        | ({"PYTHONPATH": str(ROOT)} if label == OURS else RIVALS_QUIET | {"HEXGATE_LOCAL_MODE": "1"})
    )


def measure(work, labels, rounds, folder):
    """The median of each series. The contenders take turns, and the first round is thrown away."""
    workers = {
        label: subprocess.Popen(
            [python_for(label), Path(__file__).with_name("worker.py"), work, CONTENDERS[label][0]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=environment(label),
        )
        for label in labels
    }
    series = {label: {} for label in labels}
    for number in range(rounds + 1):
        for label, worker in workers.items():
            print(file=worker.stdin, flush=True)
            reply = worker.stdout.readline() or sys.exit(f"{label} failed, or decided differently")
            for name, values in json.loads(reply).items() if number else ():
                series[label].setdefault(name, []).extend(values)
    for worker in workers.values():
        worker.communicate()
    return {label: {name: median(values) for name, values in own.items()} for label, own in series.items()}


def overhead(times, turn):
    return (times[f"{turn} with"] / times[f"{turn} bare"] - 1) * 100


def table(*rows):
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def targets(decisions, turns, import_ms):
    def against(work, label, wanted):
        times = decisions[label] / decisions[OURS]
        return work, f"{wanted}x faster", f"{times:.1f}x", times >= wanted

    def turn(shape, most, wanted):
        ours = overhead(turns[OURS], shape)
        return TURNS[shape], f"{wanted}: at most {most:+.0f}%", f"{ours:+.0f}%", ours <= most

    return [
        against("One decision, against CEL", CEL, 4),
        against("One decision, against PyPI hexgate", PEER, 10),
        turn("1/1", overhead(turns[EDICTUM_FILE], "1/1") / 2, "Half of Edictum's with a file"),
        turn("10/1", overhead(turns[EDICTUM], "10/1"), "Edictum's with no log"),
        turn("3/20", 0, "Bare ADK"),
        ("Importing the adapter, on top of ADK", "at most 150 ms", f"{import_ms:.0f} ms", import_ms <= 150),
    ]


def report(decisions, turns, import_ms):
    ours = turns[OURS]
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    sections = [
        f"Medians on {machine}, ADK {version('google-adk')}.",
        table(
            ("One decision", "µs", "Against Hexgate"),
            *(
                (label, f"{micros:.2f}", f"{micros / decisions[OURS]:.1f}x")
                for label, micros in decisions.items()
            ),
        ),
        table(
            ("CPU time of one turn", *TURNS.values()),
            ("Bare ADK", *(f"{ours[f'{shape} bare']:.2f} ms" for shape in TURNS)),
            *(
                (label, *(f"{overhead(times, shape):+.0f}%" for shape in TURNS))
                for label, times in turns.items()
            ),
            (
                "Of Hexgate's: the gate's own cost",
                *(f"{ours[f'{shape} with'] - ours[f'{shape} saving']:+.2f} ms" for shape in TURNS),
            ),
            (
                "Of Hexgate's: work that it saves ADK",
                *(f"{ours[f'{shape} saving'] - ours[f'{shape} bare']:+.2f} ms" for shape in TURNS),
            ),
        ),
        table(
            ("Work", "Target", "Measured", "Result"),
            *((*row, "met" if met else "**missed**") for *row, met in targets(decisions, turns, import_ms)),
        ),
    ]
    return "\n\n".join(sections)


def publish(text, decisions, turns):
    page = ROOT / "docs/performance.md"
    marked = re.compile(r"(?s)(<!-- make bench -->\n).*(\n<!-- end -->)")
    page.write_text(marked.sub(lambda found: found[1] + text + found[2], page.read_text("utf-8")), "utf-8")
    panels = {"One decision": [(label, micros, f"{micros:.1f} µs") for label, micros in decisions.items()]}
    for shape, title in TURNS.items():
        added = {label: overhead(times, shape) for label, times in turns.items()}
        panels[f"Added to an ADK turn: {title.lower()}"] = [
            (label, each, f"{each:+.0f}%") for label, each in added.items()
        ]
    (ROOT / "docs/performance.svg").write_text(chart(panels, OURS), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--dry", action="store_true", help="print the figures, and leave the docs alone")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measured = measure("decision", DECIDERS, 3 * options.rounds, folder)
        decisions = dict(
            sorted(((label, own["decision"]) for label, own in measured.items()), key=lambda row: row[1])
        )
        turns = measure("turn", (OURS, EDICTUM_FILE, EDICTUM), options.rounds, folder)
        command = [sys.executable, "-c", IMPORT]
        imports = [
            float(subprocess.check_output(command, cwd=folder, env=environment(OURS))) for _ in range(5)
        ]
    text = report(decisions, turns, median(imports))
    print(text)
    if not options.dry:
        publish(text, decisions, turns)


if __name__ == "__main__":
    main()
