"""Records, wording and settings that every answer shares."""
