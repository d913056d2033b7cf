"""Adapters that decode request bodies and Kafka records into events."""
