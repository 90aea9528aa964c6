"""Messages to the receivers that `notify` names in cluster.yaml."""
