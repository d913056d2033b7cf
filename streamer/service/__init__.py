"""The daemon: one writer thread, its storage, and the HTTP and Kafka transports."""
