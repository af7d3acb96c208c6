"""Training and running the network on one machine."""
