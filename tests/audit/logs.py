"""Short ways to fill a log and to tamper with one."""

import hashlib
import io
import json
import subprocess
import sys

from hexgate import Control
from hexgate.signing import SigningKey, sign_statement


def write(control, count, *, seal=True, **fields):
    """Adds records numbered `n` from 0, and gives their ids."""
    writer = control.keyring.writer

    def work(tx):
        ids = [writer.append(tx, "decision", {"n": n, "outcome": "deny", **fields}) for n in range(count)]
        if seal:
            writer.seal(tx)
        return ids

    return control.store.write(work)


def verify(control, **options):
    return control.audit.verify(**{"public_keys": control.audit.public_key} | options)


def auditor(control):
    """Someone who can read the store and has no writer's key."""
    return Control(store=control.store, signing_key=SigningKey()).audit


def exported(control, **options):
    file = io.BytesIO()
    control.audit.export(file, **options)
    return file.getvalue().decode().splitlines()


def sql(control, statement, *values):
    return control.store.write(lambda tx: tx.execute(statement, values).rowcount)


def rows(control, columns="position, line", table="hexgate_records"):
    return control.store.read(lambda tx: tx.execute(f"SELECT {columns} FROM {table} ORDER BY 1").fetchall())


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def hashed(record):
    """A record's line, made from the documented format alone."""
    body = compact({name: value for name, value in record.items() if name != "hash"})[:-1]
    return f'{body},"hash":"{hashlib.sha256(body.encode()).hexdigest()}"}}'


def rehashed(lines):
    """One chain's lines, linked and hashed afresh."""
    done = [hashed(json.loads(lines[0]))]
    for line in lines[1:]:
        done.append(hashed(json.loads(line) | {"prev": json.loads(done[-1])["hash"]}))
    return done


def resigned(statement, last, key):
    """A head or a seal that ends at the line `last`, signed by `key`."""
    fields, record = json.loads(statement), json.loads(last)
    fields["chains"][record["chain"]] = {"seq": record["seq"], "hash": record["hash"]}
    kind = fields.pop("kind")
    del fields["key"], fields["signature"]
    return compact(sign_statement(key, kind, fields))


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], text=True, **options)
