from tests.engines import namespaces

collect_ignore_glob = [] if namespaces.are_entered() else ["*"]
