"""Internal, external and subspace scores of a clustering."""
