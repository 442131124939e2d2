"""Writes openapi.json and protocol.ts from the dataclasses and the table of operations."""
