"""`python -m kmeans_accel.cli`."""

from kmeans_accel.cli import main

main()
