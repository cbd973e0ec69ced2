"""The options of a correction, which every front end shares."""
