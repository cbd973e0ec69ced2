"""The published method, an adversarial variational autoencoder by Dayton and Piccolo."""
