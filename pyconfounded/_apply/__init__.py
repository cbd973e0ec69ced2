"""The one path that applies a model: in memory, streamed, lazily or on a cluster."""
