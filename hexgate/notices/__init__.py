"""Tells people of new requests and of their answers, at the URLs in `HEXGATE_NOTIFY`."""
