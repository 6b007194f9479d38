"""`PolicyEnforcer`, which puts a gate and its observers together, and what people do to their state."""
