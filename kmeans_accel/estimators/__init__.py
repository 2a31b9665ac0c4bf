"""The scikit-learn interface and its input checks."""
