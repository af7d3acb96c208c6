"""What needs both sides: a whole federation on one machine, and a cohort to try it on."""
