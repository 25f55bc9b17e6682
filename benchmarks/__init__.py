"""Times Covey beside its peers. Run `make bench`."""
