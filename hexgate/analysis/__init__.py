"""Check, test, explain, diff, learn and replay: data in, data out."""
