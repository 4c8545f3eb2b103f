"""A node's transactional loop. It reaches Kafka, RocksDB and the clock only through `ports`.

Start with `loop`, then `work` and `turns`.
"""
