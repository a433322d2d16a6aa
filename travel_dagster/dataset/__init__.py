"""Tables, requests and histories."""
