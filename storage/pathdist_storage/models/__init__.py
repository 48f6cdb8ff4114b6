"""Saved models, and pretrained encoders."""
