"""The few hot primitives. Everything above them is ordinary array code."""
