"""The live baskets: event encoding, expiry, snapshots and the inverted index."""
