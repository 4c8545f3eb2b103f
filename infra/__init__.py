"""A local Apache Kafka, and the files that deploy Tidegate."""
