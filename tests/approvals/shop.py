"""Tools that note what they did, and short ways to drive an agent that has them."""

import multiprocessing
import time

from hexgate.testing import ScriptedModel, call, tool_results
from tests.support.agents import caller, runner_for, scripted, turn

HELD = """
default_policy: {mode: allow}
tools:
  refund: {mode: approval_required, approvers: [lead]}
"""


class Shop:
    def __init__(self):
        self.done = done = []

        def refund(amount: float, note: str = ""):
            done.append(amount)
            return "refunded"

        def lookup(order: str = "A"):
            done.append("lookup")
            if order == "missing":
                return {"error": "no such order"}
            return "found"

        def notify():
            done.append("notify")
            return "sent"

        self.refund, self.lookup, self.notify = self.tools = [refund, lookup, notify]

    def agent(self, name="clerk", *steps, **fields):
        return scripted(name, *steps, **{"tools": self.tools} | fields)

    def runner(self, policy=HELD, name="clerk", tools=None, **options):
        """Its model says what `ask` tells it to."""
        return runner_for(self.agent(name, tools=tools or self.tools), policy, **options)


def refund(amount=500, **more):
    return call("refund", amount=amount, **more)


async def ask(runner, *steps, context=None):
    """Has the model play `steps`, and gives the results of its calls."""
    model = runner.agent.model
    assert isinstance(model, ScriptedModel)
    model.steps = list(steps)
    try:
        return tool_results(await turn(runner, context))
    finally:
        model.steps = []


def approve(runner, request=None):
    """Approves this request, or the only pending one, and gives its id."""
    (request,) = [request] if request else runner.control.requests()
    return runner.control.approve(request.id, user="dana", roles=["lead"]).id


async def resume(runner, request_id, context=None):
    return [event async for event in runner.resume_async(request_id, hexgate_context=context or caller())]


def last_words(events):
    return [
        part.text for event in events if event.content for part in event.content.parts or () if part.text
    ][-1]


def race(processes, work):
    """What `work(number)` gives in each of several processes, which all start it at once."""
    context = multiprocessing.get_context("fork")
    start, answers = context.Barrier(processes), context.Queue()

    def main(number):
        start.wait()
        try:
            answers.put(work(number))
        except Exception as error:
            answers.put(error)

    workers = [context.Process(target=main, args=(number,), daemon=True) for number in range(processes)]
    for worker in workers:
        worker.start()
    found = [answers.get(timeout=120) for _ in workers]
    for worker in workers:
        worker.join()
    assert not [each for each in found if isinstance(each, Exception)]
    return found


class Clock:
    """Moves the time of day on, for everything in this process."""

    def __init__(self, monkeypatch):

        self.now = time.time()
        monkeypatch.setattr(time, "time", lambda: self.now)

    def skip(self, seconds):
        self.now += seconds
