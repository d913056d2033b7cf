"""`streamer demo`: a real service fed with simulated orders."""
