"""Leads a run back to a held call, and keeps the steps after it waiting. The gate checks each call."""
