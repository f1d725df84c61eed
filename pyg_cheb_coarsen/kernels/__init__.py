"""Arrays in, arrays out: compiled CPU loops and the portable torch path."""
