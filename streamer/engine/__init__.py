"""The mining engine. Performs no file, network or Kafka I/O."""
