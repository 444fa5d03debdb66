# For `graphspan up`, on the head of the Ray in on-premises.yaml.
version: 1
name: default
ray: localhost:6379
port: 7470
worker_ports: 7471-7499

jobs:
  ps: 1
  worker:
    tasks: 2
    memory_limit: 8 GiB
