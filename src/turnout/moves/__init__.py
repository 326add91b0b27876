"""Moving topics while they are in use."""
