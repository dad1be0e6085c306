"""What an editor shows, as plain records. Joins what the code says with what a run saw."""
