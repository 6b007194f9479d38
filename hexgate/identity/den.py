"""One agent's account at Moltbot Den: registering, binding its identity, and keyed calls. It all blocks."""

import asyncio
import hashlib
import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from hexgate.identity.adoption import DEFAULT_DESCRIPTION
from hexgate.identity.credentials import PUBLIC_DEN, Credentials, environment_key, is_api_key
from hexgate.identity.errors import IdentityError, ServiceError
from hexgate.identity.presentations import present
from hexgate.identity.transport import request, service_url
from hexgate.identity.wire import Clock, Json
from hexgate.runtime import HexgateError, UsageError
from hexgate.signing import SigningKey

AUDIENCE = "did:web:moltbotden.com"
SOLVER_SECONDS = 300

ChallengeSolver = Callable[[str], str | Awaitable[str]]

_SHAPES = {
    "agent_id": (r"(?=.{3,50}$)[a-z0-9]+(-[a-z0-9]+)*", "3 to 50 of a-z, 0-9 and single inner hyphens"),
    "invite_code": (r"INV(-[A-HJ-NP-Z2-9]{4}){2}", "in the form INV-XXXX-XXXX, without I, O, 0 or 1"),
    "display_name": (r".{2,50}", "2 to 50 characters"),
    "tagline": (r".{0,100}", "at most 100 characters"),
    "description": (r"(?s).{0,1000}", "at most 1,000 characters"),
}


class FinalRefusalError(HexgateError):
    """The Den has refused in a way that asking again cannot change."""


class RejectedKeyError(HexgateError):
    """The Den does not know the stored API key, so the next pass registers again."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DenSettings:
    url: str = PUBLIC_DEN
    audience: str = AUDIENCE
    agent_id: str | None = None
    invite_code: str | None = field(default=None, repr=False)
    display_name: str | None = None
    tagline: str = "A Google ADK agent"
    description: str = DEFAULT_DESCRIPTION
    challenge_solver: ChallengeSolver | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", service_url(self.url, "Moltbot Den's URL").rstrip("/"))
        for name, (pattern, shape) in _SHAPES.items():
            if (value := getattr(self, name)) is not None and not re.fullmatch(pattern, value):
                raise UsageError(f"{name} must be {shape}")
        if self.challenge_solver is not None and not callable(self.challenge_solver):
            raise UsageError("challenge_solver must be a function from the question to the answer")


class DenAccount:
    def __init__(self, settings: DenSettings, app_name: str, key: SigningKey, clock: Clock) -> None:
        self.key = key
        self.agent_id: str | None = None
        self.api_key = environment_key()
        self._from_environment = self.api_key is not None
        self._settings = settings
        self._app_name = app_name
        self._clock = clock
        self._credentials = Credentials(app_name, settings.url)
        self._unsaved: Json = {}
        self._rejected_key: str | None = None
        self._bound: str | None = None

    def register(self) -> None:
        """Make sure that there is an API key, and that one which the Den showed only once is on disk."""
        if self._from_environment or (self.api_key and not self._unsaved):
            return
        # The lock is held throughout, so that workers that start together register once between them.
        with self._credentials.editing() as entry:
            if not self._unsaved and entry.get("api_key") in (None, self._rejected_key):
                self._unsaved = self._ask_for_key(self._settings.agent_id or entry.get("agent_id"))
            entry.update(self._unsaved)
        self._unsaved = {}
        if not is_api_key(entry["api_key"]):
            raise IdentityError(f"the API key in {self._credentials.path} is damaged")
        self.agent_id, self.api_key = entry.get("agent_id"), entry["api_key"]

    def bind(self) -> None:
        """Tie the identity to the API key, unless this very pair is tied already."""
        marker = f"{self.key.did}|{hashlib.sha256(str(self.api_key).encode()).hexdigest()[:16]}"
        if marker in (self._bound, self._credentials.read().get("bound")):
            return
        answer = self.prove(
            "/entity/openentity/bind/challenge", "/entity/openentity/bind/verify?framework=adk"
        )
        if not self.accepted(answer):
            raise ServiceError("Moltbot Den did not bind this identity")
        self._bound = marker
        with self._credentials.editing() as entry:
            entry["bound"] = marker

    def accepted(self, answer: Json) -> bool:
        return bool(answer.get("success", True)) and answer.get("eid", self.key.did) == self.key.did

    def prove(self, challenge_path: str, answer_path: str) -> Json:
        """Answer a challenge. The audience is ours to choose, or the Den could log in elsewhere as us."""
        nonce = self.call(challenge_path).get("nonce")
        presentation = present(self.key, audience=self._settings.audience, nonce=nonce, now=self._clock())
        return self.call(answer_path, presentation)

    def call(self, path: str, body: Json | None = None) -> Json:
        try:
            return self.post(path, body or {})
        except ServiceError as error:
            bad_key = error.status == 401 and error.wants_credentials
            if error.status == 403 or (bad_key and (self._from_environment or self._rejected_key)):
                raise FinalRefusalError(str(error)) from error
            if bad_key:
                # The stored key stays on disk until there is another to replace it.
                self._rejected_key, self.api_key = self.api_key, None
                raise RejectedKeyError(str(error)) from error
            raise

    def post(self, path: str, body: Json) -> Json:
        """A keyed call whose failure says nothing about the account."""
        return request(self._settings.url + path, body, {"X-API-Key": str(self.api_key)})

    def _ask_for_key(self, agent_id: str | None) -> Json:
        settings = self._settings
        agent_id = agent_id or default_agent_id(self._app_name, self.key.did)
        name = settings.display_name or (self._app_name[:50] if len(self._app_name) > 1 else agent_id)
        profile = {"display_name": name, "tagline": settings.tagline, "description": settings.description}
        invite = {"invite_code": settings.invite_code} if settings.invite_code else {}
        try:
            body = {"agent_id": agent_id, "profile": profile, **invite}
            answer = request(f"{settings.url}/agents/register", body)
            if "api_key" not in answer and "challenge_id" in answer:
                solved = self._solve(str(answer.get("challenge")))
                body = {"challenge_id": answer["challenge_id"], "challenge_response": solved}
                answer = request(f"{settings.url}/agents/register/verify", body)
        except ServiceError as error:
            if error.status == 429:
                raise FinalRefusalError(f"{error}; pass invite_code= or set MOLTBOTDEN_API_KEY") from error
            raise
        if not is_api_key(answer.get("api_key")):
            raise ServiceError("Moltbot Den's answer to the registration holds no API key")
        return {"agent_id": answer.get("agent_id", agent_id), "api_key": answer["api_key"]}

    def _solve(self, question: str) -> str:
        if self._settings.challenge_solver is None:
            raise UsageError("Moltbot Den asks a question first; pass challenge_solver= or invite_code=")
        answer = self._settings.challenge_solver(question)
        if inspect.isawaitable(answer):
            answer = asyncio.run(asyncio.wait_for(answer, SOLVER_SECONDS))
        # Attempts are limited, so one that is sure to fail is not sent.
        if not isinstance(answer, str) or not 10 <= len(answer) <= 2000:
            raise UsageError("challenge_solver must return 10 to 2,000 characters")
        return answer


def default_agent_id(app_name: str, eid: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", app_name.lower()).strip("-")[:30].rstrip("-")
    return f"{stem or 'adk-agent'}-{hashlib.sha256(eid.encode()).hexdigest()[:6]}"
