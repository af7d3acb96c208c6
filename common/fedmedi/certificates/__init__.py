"""Who is who: the consortium's authority, and each party's certificate and key."""
