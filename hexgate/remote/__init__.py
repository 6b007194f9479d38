"""Signed policies, and fetching them from a server."""
