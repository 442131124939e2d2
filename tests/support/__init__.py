"""Rigs for real servers and real faults, and the fakes that a real supervisor runs on."""
