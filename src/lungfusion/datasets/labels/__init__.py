"""A team's labels, in the formats that its tools write."""
