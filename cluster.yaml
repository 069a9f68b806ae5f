# An on-premises Ray cluster: a head, and a worker with a Tesla P40. See docs/cluster.md.
# Set the two addresses and the user, then run `ray up cluster.yaml` from this directory.
cluster_name: ray-asr

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [P40_WORKER_ADDRESS]

auth:
  ssh_user: SSH_USER
  # The head logs in to the workers with this key too.
  ssh_private_key: ~/.ssh/id_ed25519

# `ray up` creates ~/.ray/auth_token on this machine if it is missing, and copies it to every node.
auth_mode: token

# Not the whole directory: `ray up` reads every file of a mount, even an excluded one.
file_mounts:
  ~/ray-asr/ray_asr: ray_asr
  ~/ray-asr/jobs: jobs
  ~/ray-asr/scripts: scripts
  ~/ray-asr/Makefile: Makefile
  ~/ray-asr/pyproject.toml: pyproject.toml
  ~/ray-asr/constraints.txt: constraints.txt
  ~/ray-asr/.python-version: .python-version
  ~/ray-asr/README.md: README.md
  ~/ray-asr/LICENSE: LICENSE
rsync_exclude: [__pycache__]

setup_commands:
  # `ray down`, `ray exec` and `ray attach` look for `ray` on the login shell's PATH.
  - grep -qs ray-asr/.venv ~/.bashrc || echo 'export PATH=~/ray-asr/.venv/bin:$PATH' >> ~/.bashrc

head_setup_commands:
  - make -C ~/ray-asr install

worker_setup_commands:
  # The default build of torch has no kernels for a P40.
  - make -C ~/ray-asr install TORCH_BUILD=cu126

# Anyone with the token can submit jobs to the dashboard, so it listens only on the head's loopback:
# `ray dashboard cluster.yaml` forwards its port over SSH.
# RAY_JOB_STOP_WAIT_TIME_S gives a stopped job time to save, even without jobs/runtime_env.yaml.
# Autoscaler v2 counts an on-premises head as a worker, and so would never start the last worker.
head_start_ray_commands:
  - ~/ray-asr/.venv/bin/ray stop
  - >-
    source ~/ray-asr/.venv/bin/activate && RAY_JOB_STOP_WAIT_TIME_S=600
    RAY_enable_autoscaler_v2=0 RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --metrics-export-port=8080
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

# Ray detects the GPU, and gives the node the resource accelerator_type:P40.
worker_start_ray_commands:
  - ~/ray-asr/.venv/bin/ray stop
  - >-
    source ~/ray-asr/.venv/bin/activate && RAY_JOB_STOP_WAIT_TIME_S=600
    RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080 --disable-usage-stats
