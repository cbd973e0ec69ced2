"""What the data is: a row, the scale of its values, and their floor. `description.py` decides it once."""
