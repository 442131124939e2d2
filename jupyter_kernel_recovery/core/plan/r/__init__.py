"""Reads R cells into the steps that plans are made from."""
