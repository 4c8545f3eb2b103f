"""Events, and the join that brings them to the starts and runs that care."""
