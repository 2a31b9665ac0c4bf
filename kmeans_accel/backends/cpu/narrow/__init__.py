"""The path for few columns: a row to a lane, and boxes that rule centres out for a tile."""
