"""The only writer: one named function for each transition, with its SQL beside it."""
