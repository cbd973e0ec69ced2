"""What a run needs of its machine and its user: devices, files and messages."""
