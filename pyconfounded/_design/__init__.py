"""The experiment's design: its columns, formulas and checks, and their coding as numbers."""
