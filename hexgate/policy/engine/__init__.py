"""A compiled policy, and the pure functions that choose a rule and evaluate it."""
