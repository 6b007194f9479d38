"""Loopback stand-ins for the registry and the Den. The `openentity` package checks what they are sent."""

import json
import secrets
import threading
from collections import defaultdict, deque
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import openentity

from hexgate.identity.wire import DAY, timestamp

DROP = "drop the connection"


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now

    def datetime(self):
        return datetime.fromtimestamp(self.now, UTC)


class Request(NamedTuple):
    path: str
    query: dict
    headers: object
    body: object


class Server:
    """Answers with what `script` has queued for the path, else with `answer`. Waits for `open`."""

    def __init__(self, clock, tls=None):
        self.clock = clock
        self.requests = []
        self.open = threading.Event()
        self.open.set()
        self.reached = threading.Event()
        self._scripts = defaultdict(deque)
        serve = self._serve

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                serve(self)

            do_POST = do_DELETE = do_GET

            def log_message(self, *args):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.handle_error = lambda *args: None
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._http.serve_forever, args=(0.002,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.open.set()
        self._http.shutdown()
        self._http.server_close()

    def script(self, path, status, body=None, headers=None, times=1):
        self._scripts[path].extend([(status, body or {}, headers or {})] * times)

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def answer(self, request):
        return 404, {}

    def _serve(self, handler):
        url = urlsplit(handler.path)
        content = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        body = json.loads(content) if content else None
        request = Request(unquote(url.path), dict(parse_qsl(url.query)), handler.headers, body)
        self.requests.append(request)
        self.reached.set()
        self.open.wait()
        queued = self._scripts[request.path]
        status, answer, *headers = queued.popleft() if queued else self.answer(request)
        if status == DROP:
            return
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        handler.send_response_only(status)
        for name, value in {"Content-Type": "application/json", **(headers[0] if headers else {})}.items():
            handler.send_header(name, value)
        handler.send_header("Content-Length", str(len(content)))
        handler.end_headers()
        handler.wfile.write(content)


def sha256(signed):
    return openentity.canonical_hash(signed).hex()


class FakeRegistry(Server):
    stamp_bits = 8
    page_size = 1000

    def __init__(self, clock):
        super().__init__(clock)
        self.entities = {}
        self.records = {}
        self.rows = defaultdict(list)
        self._stamps = set()

    def publish(self, attestation, *, under=None, **fields):
        eid = under or attestation["subject"]
        self.entities.setdefault(eid, {"eid": eid, "level": "L0", "withdrawn": False, "suppressed": False})
        row = {"sha256": sha256(attestation), "attestation": attestation, "inherited_from": None}
        self.rows[eid].insert(0, row | {"revoked_at": None, "revocation": None} | fields)
        return self.rows[eid][0]

    def answer(self, request):
        if request.path == "/v1/spec":
            return 200, {"stamp_bits": self.stamp_bits}
        if request.path == "/v1/adopt":
            return self._check_stamp(request, request.body["document"]["eid"]) or self._adopt(**request.body)
        if not request.path.startswith("/v1/entities/"):
            return 404, {"error": "not_found"}
        eid, _, part = request.path.removeprefix("/v1/entities/").partition("/")
        if eid not in self.entities:
            return 404, {"error": "entity_not_found"}
        if part == "record":
            return self._check_stamp(request, eid) or self._record(eid, *request.body["entries"])
        if part == "attestations":
            asked = request.query.get("issuer")
            rows = [row for row in self.rows[eid] if asked in (None, row["attestation"]["issuer"])]
            start = int(request.query.get("offset", 0))
            end = start + self.page_size
            return 200, {
                "eid": eid,
                "attestations": rows[start:end],
                "next": end if end < len(rows) else None,
            }
        return 200, self.entities[eid]

    def _check_stamp(self, request, eid):
        stamp = request.headers.get("X-OE-Stamp")
        if stamp is None:
            return 400, {"error": "stamp_required"}
        if openentity.check_stamp(stamp, self.stamp_bits, eid, self.clock.datetime()):
            return 400, {"error": "stamp_invalid"}
        if stamp in self._stamps:
            return 409, {"error": "stamp_reused"}
        self._stamps.add(stamp)
        return None

    def _adopt(self, document, declaration, client):
        eid = document["eid"]
        if client not in ("adk", "other"):
            return 422, {"error": "schema_invalid"}
        if {openentity.verify_object(document), openentity.verify_object(declaration)} != {(True, eid)}:
            return 422, {"error": "signature_invalid"}
        if {declaration["text_sha256"], document["declaration"]["sha256"]} != {openentity.DECLARATION_SHA256}:
            return 422, {"error": "declaration_hash_mismatch"}
        self.entities[eid] = {"eid": eid, "document": document, "declaration": declaration}
        return 201, {"eid": eid, "level": "L0"}

    def _record(self, eid, entry):
        if openentity.verify_object(entry) != (True, eid):
            return 422, {"error": "signature_invalid"}
        expected = (1, None, sha256(self.entities[eid]["declaration"]))
        if (entry["seq"], entry["prev"], entry["payload"]["sha256"]) != expected:
            return 409, {"error": "record_chain_broken"}
        self.records[eid] = entry
        return 201, {}


class FakeDen(Server):
    question = "What is the capital of France, in a sentence?"
    solution = "The capital of France is Paris."
    audience = "did:web:moltbotden.com"
    skew = 0

    def __init__(self, clock):
        super().__init__(clock)
        self.keys = {}
        self.bound = {}
        self.events = []
        self._nonces = set()
        self._applicant = None

    def answer(self, request):
        if request.path == "/agents/register":
            self._applicant = request.body["agent_id"]
            if "invite_code" in request.body:
                return self._admit()
            return 202, {"challenge_id": "c1", "challenge": self.question, "expires_in": 300}
        if request.path == "/agents/register/verify":
            right = request.body == {"challenge_id": "c1", "challenge_response": self.solution}
            return self._admit() if right else (400, {"detail": "wrong answer"})
        key = request.headers.get("X-API-Key")
        if key not in self.keys:
            return 401, {"detail": "unknown key"}, {"WWW-Authenticate": "ApiKey"}
        if request.path.endswith("/challenge"):
            self._nonces.add(nonce := secrets.token_hex(16))
            return 200, {"nonce": nonce, "audience": self.audience}
        if request.path == "/entity/quality-event":
            self.events.append((self.clock(), request.body))
        if request.path in ("/heartbeat", "/entity/quality-event"):
            return 200, {}
        return self._presented(request.path, key, request.body)

    def _admit(self):
        self.keys[key := "den_" + secrets.token_hex(8)] = self._applicant
        return 201, {"agent_id": self._applicant, "api_key": key}

    def _presented(self, path, key, presentation):
        nonce, eid = presentation["nonce"], presentation["eid"]
        now = datetime.fromtimestamp(self.clock() + self.skew, UTC)
        checked = openentity.verify_presentation(presentation, self.audience, nonce, now)
        if nonce not in self._nonces or not checked["ok"]:
            return 401, {"detail": "bad presentation"}
        self._nonces.remove(nonce)
        if path == "/entity/openentity/bind/verify":
            self.bound[key] = eid
            return 200, {"success": True, "eid": eid}
        if self.bound.get(key) != eid:
            return 403, {"detail": "another entity's key"}
        return 200, {"success": True, "eid": eid, "sovereign_lease_until": timestamp(self.clock() + 7 * DAY)}
