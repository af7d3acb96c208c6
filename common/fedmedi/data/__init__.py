"""Reading, checking and splitting a site folder."""
