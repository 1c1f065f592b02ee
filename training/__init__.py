"""Makes the weights that tilerestore ships. docs/training.md gives the command."""
