# For `ray job submit --runtime-env jobs/runtime_env.yaml --working-dir . -- python jobs/train.py`.
# The job uploads what .rayignore allows. Each node has its own libraries and torch build.

env_vars:
  # `ray job stop` kills a job 3 s after SIGTERM: too soon for a step and a checkpoint.
  RAY_JOB_STOP_WAIT_TIME_S: "600"
