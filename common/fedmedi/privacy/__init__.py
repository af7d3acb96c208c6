"""Differential privacy for each patient: the noise, its account, and all that it covers."""
