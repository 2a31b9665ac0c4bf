"""The path for many columns: a centre to a lane, int8 products, and bounds across iterations."""
