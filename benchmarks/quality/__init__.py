"""AutoCluster's accuracy on labeled public tables, beside that of its peers."""
