"""The transactional loop of a node. It reaches Kafka, RocksDB and the clock only by `ports`."""
