"""One module for each engine, with a list named ROWS."""
