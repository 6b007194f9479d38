"""Makes sure that ADK has no way round the gate."""
