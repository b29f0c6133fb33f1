"""What `Clone` is made of besides its networks: its description, states, axes and map."""
