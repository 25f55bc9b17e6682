"""One module per command. Each calls the service through the SDK."""
