"""A model with its options, genes and diagnostics: what every front end fits, stores and applies."""
