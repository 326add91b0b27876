"""Moving a bundle to another broker (PIP-307), and deciding when to."""
