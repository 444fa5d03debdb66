# Ray and graphspan on AWS: a head without a GPU, and two workers with one each.
# From the root of the checkout, with boto3 and your AWS credentials:
#
#   python -m build --wheel
#   ray up deploy/aws-gpu.yaml
#   aws iam put-role-policy --role-name ray-autoscaler-v1 --policy-name read-public-images \
#     --policy-document file://deploy/aws-images-policy.json    # Once for an account; see below.
#   ray exec deploy/aws-gpu.yaml \
#     'graphspan up --ray auto --port 7470 --bind 0.0.0.0 --timeout 900 --job ps=1 --job worker=2,gpus=1'
#   ray attach deploy/aws-gpu.yaml -p 7470    # Forwards graphspan://localhost:7470.
#   ray down deploy/aws-gpu.yaml              # The instances are billed until this.
cluster_name: graphspan
max_workers: 2

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.xlarge
      # AWS's newest Ubuntu 24.04 image with NVIDIA's driver; Ray's default is Ubuntu 18.04. EC2
      # looks it up at each launch, for which the caller needs ssm:GetParameters. The head launches
      # the workers, and the role that Ray makes for it lacks that until the policy above is added.
      # To pin the image, or to do without the policy, put its id (ami-...) here.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256}
  gpu:
    min_workers: 2
    max_workers: 2
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  ~/graphspan/dist: dist

setup_commands:
  # uv brings a Python that is new enough, whatever the image has. Ubuntu refuses `pip install --user`.
  - test -d ~/graphspan/venv || (python3 -m pip install --target ~/graphspan/uv uv && ~/graphspan/uv/bin/uv venv --seed --python 3.11 ~/graphspan/venv)
  - grep -q graphspan/venv ~/.bashrc || echo 'export PATH=~/graphspan/venv/bin:$PATH' >> ~/.bashrc
  - ~/graphspan/venv/bin/pip install 'ray[default]' boto3 ~/graphspan/dist/graphspan-*.whl
  # A rebuilt wheel may have the version of the last one.
  - ~/graphspan/venv/bin/pip install --force-reinstall --no-deps ~/graphspan/dist/graphspan-*.whl

worker_setup_commands:
  - ~/graphspan/venv/bin/pip install 'cupy-cuda12x[ctk]>=14.2'

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --include-dashboard=false --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
