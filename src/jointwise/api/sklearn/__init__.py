"""The scikit-learn estimator, which `jointwise.sklearn` exports."""
