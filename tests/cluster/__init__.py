"""A package, so that the cluster is shut down when these tests end."""
