"""Tests of differential expression, and unknown batches."""
