"""The console's pages, one module for each entry of its menu."""

from hexgate.server.pages import approvals, controls, decisions, policy, sessions, signing_in

ROUTERS = [each.router for each in (approvals, decisions, sessions, policy, controls, signing_in)]
