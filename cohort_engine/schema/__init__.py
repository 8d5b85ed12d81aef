"""The vocabulary: variables, columns, settings and errors, each defined once."""
