# Ray and graphspan on hosts of your own, which need SSH and Python 3.11 or later.
# Fill in the addresses and the user. Then, from the root of the checkout:
#
#   python -m build --wheel
#   ray up deploy/on-premises.yaml
#   ray exec deploy/on-premises.yaml 'graphspan up ~/graphspan/cluster.yaml'
cluster_name: graphspan

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu

file_mounts:
  ~/graphspan/dist: dist
  ~/graphspan/cluster.yaml: deploy/cluster.yaml

setup_commands:
  - test -d ~/graphspan/venv || python3 -m venv ~/graphspan/venv
  - grep -q graphspan/venv ~/.bashrc || echo 'export PATH=~/graphspan/venv/bin:$PATH' >> ~/.bashrc
  - ~/graphspan/venv/bin/pip install 'ray[default]' ~/graphspan/dist/graphspan-*.whl
  # A rebuilt wheel may have the version of the last one.
  - ~/graphspan/venv/bin/pip install --force-reinstall --no-deps ~/graphspan/dist/graphspan-*.whl

# `ray stop` lets `ray up` be run again. It ends every Ray on the host that this user may end, so
# give graphspan an account of its own on hosts that others use.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --include-dashboard=false --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
