"""For each kernel, a supervisor and a relay. The server and headless use share them."""
