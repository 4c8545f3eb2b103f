"""What runs the processors: topics, the transactional loop, RocksDB, replay, the simulator."""
