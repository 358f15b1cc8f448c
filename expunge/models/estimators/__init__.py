"""scikit-learn estimators with a `forget` method. Import them from `expunge.models`."""
