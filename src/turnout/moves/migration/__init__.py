"""Moving topics to another cluster (PIP-188). The source is called blue here, and the target green."""
