"""One HTML page of charts that needs no network and runs no script."""
