"""Plans steps, and runs those that are missing on a Dask cluster. It knows nothing about eyes."""
