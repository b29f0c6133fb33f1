"""The methods `vae` and `grwm`, and dynamics for any latent."""
