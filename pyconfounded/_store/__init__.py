"""The model file. docs/formats.md gives its schema."""
