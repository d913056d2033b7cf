"""The service's Kafka input and transactional output."""
