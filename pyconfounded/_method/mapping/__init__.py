"""Map new batches onto a fitted model, from aggregates that hold no sample."""
