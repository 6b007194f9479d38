"""A real server on loopback, and an agent whose calls it shows."""

import asyncio
import re
import threading
import time

import httpx

from hexgate import Control
from hexgate.server.access import Access, new_holder
from hexgate.server.address import Address
from hexgate.server.app import listen, web_server
from hexgate.server.services import Services
from hexgate.testing import call, tool_results
from tests.support.agents import caller, message, runner_for, scripted

POLICY = """\
roles:
  operator:
    tools:
      read:
        mode: allow
        limits: [{calls: 5000, per: user, window: 1h}]
      deploy: {mode: approval_required, approvers: [lead]}
      wipe: {mode: deny}
"""


def eventually(look, seconds=20):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


def new_token(name="dana", **options):
    return Access(Control()).create_key(new_holder(name, **options), by="test")


class Server:
    def __init__(self, port=0, url=None, writers=()):
        listener = listen("127.0.0.1", port)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.services = Services(Control(), Address.of("127.0.0.1", self.port, url=url), writers)
        self._web = web_server(self.services)
        self._thread = threading.Thread(target=self._web.run, args=([listener],))
        self._thread.start()
        self._clients = []
        eventually(lambda: self._web.started or not self._thread.is_alive())
        assert self._web.started

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._clients.append(httpx.Client(base_url=self.url, headers=headers, verify=False, timeout=20))
        return self._clients[-1]

    def person(self, name="dana", **options):
        return self.client(new_token(name, **options))

    def signed_in(self, token):
        """A client with a browser's cookie, and the field that its forms carry."""
        client = self.client()
        assert client.post("/login", data={"token": token}).status_code == 303
        return client, {"csrf": re.search(r'name="csrf" value="(\w+)"', client.get("/controls").text)[1]}

    def stop(self):
        for client in self._clients:
            client.close()
        self._web.should_exit = True
        self._thread.join()


class Ops:
    """An agent that finds its policy as any runner does. `ran` has the calls that reached a tool."""

    open = []

    @classmethod
    def close_all(cls):
        while cls.open:
            asyncio.run(cls.open.pop().runner.close())

    def __init__(self, name="ops", **options):
        ran, self._calls = [], []
        self.ran = ran

        def tool(name):
            def run(text: str = ""):
                ran.append((name, text))
                return "done"

            run.__name__ = name
            return run

        agent = scripted(name, lambda _: self._calls, tools=list(map(tool, ("read", "deploy", "wipe"))))
        self.runner = runner_for(agent, None, **options)
        self.open.append(self)

    def does(self, *tools, text="x", **who):
        self._calls = [call(tool, text=text) for tool in tools]
        return tool_results(self.runner.run(new_message=message(), hexgate_context=caller("operator", **who)))

    def holds(self, text="x", **who):
        self.does("deploy", text=text, **who)
        return self.runner.control.requests()[0].id

    def resumes(self, request_id):
        list(self.runner.resume(request_id, hexgate_context=caller("operator")))
