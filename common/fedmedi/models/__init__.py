"""The network: an encoder for each modality, their fusion, and a head for each task."""
