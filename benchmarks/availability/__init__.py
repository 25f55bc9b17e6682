"""Failed calls through restarts, outages and rotations, and latency beside other load."""
