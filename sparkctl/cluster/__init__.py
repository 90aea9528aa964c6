"""What the daemon knows of the cluster, and how it asks. Nothing here starts or stops a rank."""
