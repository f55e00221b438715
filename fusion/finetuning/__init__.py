"""Training of the networks on a user's own data, one module for each kind of model."""
