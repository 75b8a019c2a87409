"""The few-shot image classifier: estimator, encoders, embedding cache, head and file format."""
