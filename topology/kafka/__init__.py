"""Every use of confluent-kafka by nodes: clients, topics, the group and transactions."""
