"""The agent of an IRkernel. `inkernel` runs in R, and `courier` is a program that R starts."""
