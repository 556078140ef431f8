"""Many scans into one folder of results, in a run that can be killed and goes on where it stopped."""
