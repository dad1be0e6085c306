"""What runs inside a program that debugpy has paused, and the expressions that take it there."""
