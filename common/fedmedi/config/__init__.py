"""The study file, which all parties share, and each site's own `site.toml`."""
