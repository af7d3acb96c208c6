"""Other federated learning frameworks, each timed on the same empty round. Linux only."""
