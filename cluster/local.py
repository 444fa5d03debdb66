"""Where `graphspan/__init__.py` finds these until it names their own modules."""

from graphspan.cluster.clusters import LocalCluster as LocalCluster
from graphspan.cluster.status import TaskInfo as TaskInfo
