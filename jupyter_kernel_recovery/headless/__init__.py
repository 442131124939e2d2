"""The supervisor without a server: for agents, nbclient and papermill."""
