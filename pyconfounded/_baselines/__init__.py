"""The methods that Confounded is compared with."""
