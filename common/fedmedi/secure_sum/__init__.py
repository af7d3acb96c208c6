"""The double-masking sum of Bonawitz et al. (CCS 2017), in its variant for an active server.

There is no I/O here. `site.py` is what a site does at each of the five stages, and `server.py`
is what the server does between them.
"""
