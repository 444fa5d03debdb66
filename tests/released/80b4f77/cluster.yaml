version: 1
name: team
ray: 10.0.0.5:6379
pack: true
bind: 0.0.0.0
port: 7470
worker_ports: 7471-7499
advertise: head.example.com:7470
timeout_s: 90
heartbeat_timeout_s: 2.5
allow_py_func: true
op_modules: [installed.ops]
runtime_env:
  env_vars: {THREADS: "4"}
jobs:
  ps: 1
  worker:
    tasks: 2
    cpus: 4
    cpu_devices: 2
    gpus: 0.5
    gpu_memory_limits: [2GB, 2 GiB]
    memory_limit: 8 GiB
    resources: {ssd: 1}
