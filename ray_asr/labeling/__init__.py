"""Making and checking labels: alignment, pseudo-labeling and auditing."""
