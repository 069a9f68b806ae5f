"""One reader for each corpus layout. Each returns rows in the schema of `data/rows.py`."""
