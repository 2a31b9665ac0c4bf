"""The algorithms, each written once over the backend protocol."""
