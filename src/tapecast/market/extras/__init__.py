"""The user's own columns, joined tables and universe, as known at each step."""
