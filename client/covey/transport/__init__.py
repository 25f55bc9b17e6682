"""How requests and responses travel: envelopes, framing, channels and retries. The service shares it."""
