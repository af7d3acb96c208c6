"""What an attacker can learn from our own models and updates."""

MAX_AUC = 0.53
MAX_TRUE_POSITIVES = 0.02
