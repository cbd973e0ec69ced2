read = None
