"""What can be said of an agent without running it."""
