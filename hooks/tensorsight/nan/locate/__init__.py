"""From an alarm to the report of its source."""
