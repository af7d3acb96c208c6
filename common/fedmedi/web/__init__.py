"""What all our pages share: their look, their charts, and how they are served."""
