from hexgate.runtime import HexgateContext


def trace_run(caller: HexgateContext, agent: str) -> None:
    """Called by HexgateRunner in the run's own contextvars.Context, before ADK starts."""


def trace_hosted_run(caller: HexgateContext, agent: str) -> None:
    """Called as a run begins under a runner that is not ours (`protect`, `wrap_google_agent`)."""
