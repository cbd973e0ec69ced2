"""Tables of expression and sample sheets, as text, Excel and Parquet."""
