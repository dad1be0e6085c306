"""What every rule is written with: arguments, axes, dtypes, results and the table of rules."""
