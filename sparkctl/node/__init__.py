"""What runs on a Spark. Only the standard library and `sparkctl.wire` are there."""
