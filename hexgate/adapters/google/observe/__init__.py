"""Shows a run's content to its observers, and traces it."""
