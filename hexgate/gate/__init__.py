"""The pipeline that every action goes through. `docs/architecture.md` gives a reading order."""
