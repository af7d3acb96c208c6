"""`fedmedi audit`: the attacks, run on a finished run, and the report of what they found."""
