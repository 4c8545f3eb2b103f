"""A run at its home: its lifecycle, journal, waits, children and worker."""
