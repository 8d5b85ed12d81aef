"""Looking after a store: finding and mending damage, freeing space, and withdrawing a subject."""
