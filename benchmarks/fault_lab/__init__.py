"""Real server and site processes, one of which meets a fault at a chosen moment."""
