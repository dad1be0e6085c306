"""The trace: its records, its writer and its readers. Nothing here imports torch."""
