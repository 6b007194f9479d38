"""Mutation testing on one core. It needs `fork`.

    python -m tests.mutate hexgate/policy/engine/judges.py --tests tests/policy

Tests are collected once, and run once to learn which conditions each makes true and false. Each mutant then
gets a forked process, where it replaces the code of live functions and meets the tests that could notice it,
until one fails or `--seconds` of CPU are spent. Files on disk never change. Survivors are printed with how
many of those tests they met, or as `hung` if one never ended. `--state FILE` keeps what was learnt, so that
a second run tries only survivors.

Only function bodies are mutated. Tests that use the `cli` fixture or Postgres, or take over a second, are
left out. A mutant really runs, so `--spare` every function that chooses a network address.
"""

import argparse
import ast
import builtins
import gc
import hashlib
import inspect
import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType

import pytest
from _pytest.runner import runtestprotocol

BOUNDS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
NAMES = {"min": "max", "max": "min", "any": "all", "all": "any"}
EFFECTS = (ast.Expr, ast.AugAssign, ast.Raise, ast.Continue, ast.Break, ast.Delete)


def changes(node):
    """Each (target, replacement, sign). Only a test that gives the sign, a node and its truth, can notice."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) | ast.Return(value=ast.Compare() as test):
            yield from ((test, ast.Constant(truth), (test, not truth)) for truth in (True, False))
        case ast.comprehension():
            yield from ((test, ast.Constant(True), (test, False)) for test in node.ifs)
        case ast.BoolOp():
            for part in node.values:
                rest = [each for each in node.values if each is not part]
                sign = (part, None if part is node.values[-1] else isinstance(node.op, ast.Or))
                yield node, ast.BoolOp(node.op, rest) if rest[1:] else rest[0], sign
        case ast.Compare(ops=[op]) if type(op) in BOUNDS:
            yield node, ast.Compare(node.left, [BOUNDS[type(op)]()], node.comparators), (node, None)
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.BitOr() | ast.BitAnd()):
            yield node, node.left, (node.right, True)
            yield node, node.right, (node.left, True)
        case ast.Constant(value=bool()):
            yield node, ast.Constant(not node.value), (node, None)
        case ast.Name(id=name) if name in NAMES:
            yield node, ast.Name(NAMES[name], ast.Load()), (node, None)
        case ast.Starred(ctx=ast.Load()):
            yield node.value, ast.Tuple([], ast.Load()), (node.value, True)
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            yield node, ast.Pass(), (node, None)
        case _ if isinstance(node, EFFECTS) and not isinstance(getattr(node, "value", None), ast.Constant):
            yield node, ast.Pass(), (node, None)


def mutants(node, function=None):
    """Each (function, target, replacement, sign). Messages and annotations are left alone."""
    if function:
        yield from ((function, *change) for change in changes(node))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for statement in node.body:
            yield from mutants(statement, function or node)
    elif not isinstance(node, ast.JoinedStr | ast.Raise | ast.pattern):
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "annotation", None):
                yield from mutants(child, function)


def place(path, node):
    return f"{path}:{node.lineno}:{node.col_offset}:{node.end_lineno}:{node.end_col_offset}"


def swapped(target, replacement):
    # The original stays as a dead branch, so that closures keep the same free variables.
    if isinstance(target, ast.stmt):
        return ast.If(ast.Constant(False), [target], [])
    return ast.IfExp(ast.Constant(True), replacement, target)


def probed(path, node):
    statement = isinstance(node, ast.stmt)
    arguments = [ast.Constant(place(path, node)), ast.Constant(True) if statement else node]
    probe = ast.Call(ast.Name("mutation_probe", ast.Load()), arguments, [])
    return ast.If(probe, [node], []) if statement else probe


def install(tree, path, live, targets, rewrite):
    """Rewrites the `targets` in `tree`, and gives the `live` functions their new code."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node):
            self.generic_visit(node)
            return ast.copy_location(rewrite(node), node) if node in targets else node

    ast.fix_missing_locations(Rewriter().visit(tree))
    codes = [compile(tree, path, "exec")]
    for code in codes:
        codes.extend(each for each in code.co_consts if isinstance(each, CodeType))
    named = {(code.co_qualname, code.co_firstlineno, code.co_freevars): code for code in codes}
    for each in live:
        old = each.__code__
        if old.co_name != "<lambda>":
            each.__code__ = named.get((old.co_qualname, old.co_firstlineno, old.co_freevars), old)


def forked(config, work, seconds):
    """What `work()` returns in a child process, or None if it dies or takes over `seconds` of CPU."""
    reading, writing = os.pipe()
    folder = tempfile.mkdtemp(prefix="mutate", dir="/dev/shm" if os.path.isdir("/dev/shm") else None)
    if not (child := os.fork()):
        try:
            config._tmp_path_factory._basetemp = Path(folder)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            signal.alarm(int(seconds * 4) + 30)
            with open(writing, "wb") as pipe:
                pickle.dump(work(), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    shutil.rmtree(folder, ignore_errors=True)
    return pickle.loads(answer) if answer else None


def passes(item):
    """Most policy tests use no fixture, and pytest's machinery would be most of their cost."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    pure = item.path.parent.name == "policy" and not inspect.iscoroutinefunction(item.obj)
    if pure and set(inspect.signature(item.obj).parameters) == set(given):
        os.chdir(tempfile.mkdtemp(dir=item.config._tmp_path_factory.getbasetemp()))
        try:
            item.obj(**given)
        except (Exception, pytest.fail.Exception):
            return False
        return True
    item.repr_failure = item._repr_failure_py = lambda *_, **__: "failed"
    return not any(report.failed for report in runtestprotocol(item, log=False))


def reach(items, live):
    """By test, the CPU time that it takes and the signs that it gives, or None if it fails or is slow."""
    reached, signs = {}, set()

    def probe(where, value):
        signs.update(((where, None), (where, bool(value))))
        return value

    builtins.mutation_probe = probe
    for path, functions in live.items():
        tree = ast.parse(Path(path).read_text())
        install(tree, path, functions, {sign[0] for *_, sign in mutants(tree)}, partial(probed, path))
    signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("slow"))
    for item in items:
        signs.clear()
        signal.setitimer(signal.ITIMER_VIRTUAL, 1)
        start = time.process_time()
        reached[item.nodeid] = (time.process_time() - start, set(signs)) if passes(item) else None
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return reached


class Campaign:
    def __init__(self, options):
        self.options, self.reached, self.killed = options, {}, set()
        sources = b"".join(path.read_bytes() for path in sorted(options.files))
        self.version = hashlib.sha256(sources).hexdigest()
        if options.state and options.state.exists():
            version, reached, killed = pickle.loads(options.state.read_bytes())
            if version == self.version:
                self.reached, self.killed = reached, killed

    def save(self):
        if self.options.state:
            self.options.state.write_bytes(pickle.dumps((self.version, self.reached, self.killed)))

    def pytest_runtestloop(self, session):
        items = [
            item
            for item in session.items
            if not {"cli", "postgres"} & set(item.fixturenames) and "postgres" not in item.name
        ]
        # One test of each folder runs here, so that no child pays for what is imported on first use.
        for item in {item.path.parent: item for item in reversed(items)}.values():
            passes(item)
            item._initrequest()
        functions = [each for each in gc.get_objects() if type(each) is FunctionType]
        paths = map(str, self.options.files)
        live = {path: [each for each in functions if each.__code__.co_filename == path] for path in paths}
        gc.freeze()
        new = [item for item in items if item.nodeid not in self.reached]
        self.reached |= forked(session.config, partial(reach, new, live), len(new) + 10)
        self.save()
        usable = [item for item in items if self.reached.get(item.nodeid)]
        print(f"{len(usable)} of {len(session.items)} tests are used", flush=True)
        for path in live:
            self.mutate(path, usable, live[path])
            self.save()
        return True

    def mutate(self, path, items, live):
        tree, counts, killers = ast.parse(Path(path).read_text()), Counter(), defaultdict(Counter)
        for number, (function, target, replacement, (node, truth)) in enumerate(mutants(tree)):
            if function.name in self.options.spare:
                continue
            if (path, number) in self.killed:
                counts["killed"] += 1
                continue
            tests = [item for item in items if (place(path, node), truth) in self.reached[item.nodeid][1]]
            tests = likeliest(tests, killers[function], self.reached)

            def attempt(tests=tests, target=target, replacement=replacement):
                install(tree, path, live, {target}, partial(swapped, replacement=replacement))
                for met, item in enumerate(tests):
                    if time.process_time() > self.options.seconds:
                        return met
                    if not passes(item):
                        return item.nodeid
                return len(tests)

            result = forked(tests[0].config, attempt, self.options.seconds + 2) if tests else 0
            if isinstance(result, str):
                counts["killed"] += 1
                killers[function][result] += 1
                self.killed.add((path, number))
                continue
            # On a busy machine a child may be stopped before any test fails, so that is no kill.
            met = "hung" if result is None else f"{result}/{len(tests)}"
            counts["hung" if result is None else "survived" if result == len(tests) else "out of time"] += 1
            change = f"{ast.unparse(target)[:90]}  ->  {ast.unparse(replacement)[:70]}"
            print(f"{Path(path).name}:{target.lineno} [{met}] {change}", flush=True)
        print(f"== {Path(path).name}: {dict(counts)}", flush=True)


def likeliest(tests, killers, reached):
    """Quick tests come first, unless a sibling case is ahead. So do those that killed a neighbour."""
    seen, rank = Counter(), {}
    for item in sorted(tests, key=lambda item: reached[item.nodeid][0]):
        seen[item.originalname] += 1
        cost = reached[item.nodeid][0] + 0.001
        rank[item] = cost * seen[item.originalname] / (1 + 10 * killers[item.nodeid])
    return sorted(rank, key=rank.get)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--tests", nargs="+", required=True)
    parser.add_argument("--spare", nargs="+", default=(), metavar="FUNCTION")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--state", type=lambda name: Path(name).resolve())
    options = parser.parse_args()
    sys.exit(
        pytest.main(
            ["-qs", "--assert=plain", "--tb=no", "-pno:xdist", "-pno:cacheprovider", *options.tests],
            plugins=[Campaign(options)],
        )
    )
