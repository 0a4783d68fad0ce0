# Install the shunter chart first: it brings the CRDs.

# Helm refuses to install over a runtime that it did not make, such as Kubeflow Trainer's. With true, such a runtime is
# left as it is, and only the others are installed. README.md also tells how to take them over.
keepExisting: false

# The size of /dev/shm in the containers that train, such as 8Gi. What is used of it counts against their memory limit.
# Empty leaves the container runtime's 64 MiB. Under Kueue, a change restarts the running jobs.
sharedMemory: ""

# How often a job may restart as a whole. With null it may not, unless the job, its namespace or the operator says so.
maxRestarts: null

# Further settings that jobs inherit from their runtime, without the shunter.dev/ prefix, such as {profile: resilient}.
jobDefaults: {}

# Each key is a ClusterTrainingRuntime's name. Set `enabled: false` to leave one out, or add a key of your own.
#   framework  the label by which the SDK decides how to launch a training function
#   policy     torch, jax, xgboost, mpi or torchtune
# A runtime may also have a sharedMemory, maxRestarts or jobDefaults of its own, which wins over the one above.
runtimes:
  torch-distributed:
    framework: torch
    policy: torch
    image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
  jax-distributed:
    framework: jax
    policy: jax
    image: nvcr.io/nvidia/jax:25.10-py3
  xgboost-distributed:
    framework: xgboost
    policy: xgboost
    image: ghcr.io/kubeflow/trainer/xgboost-runtime:v2.3.0
  deepspeed-distributed:
    framework: deepspeed
    policy: mpi
    image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
  mlx-distributed:
    framework: mlx
    policy: mpi
    image: ghcr.io/kubeflow/trainer/mlx-runtime:v2.3.0
  torchtune-llama3.2-1b:
    framework: torchtune
    policy: torchtune
    image: &torchtune ghcr.io/kubeflow/trainer/torchtune-trainer:v2.3.0
    model: hf://meta-llama/Llama-3.2-1B-Instruct
    config: llama3_2/1B_full
    tokenizer: {path: original/tokenizer.model}
  torchtune-llama3.2-3b:
    framework: torchtune
    policy: torchtune
    image: *torchtune
    model: hf://meta-llama/Llama-3.2-3B-Instruct
    config: llama3_2/3B_full
    tokenizer: {path: original/tokenizer.model}
  torchtune-qwen2.5-1.5b:
    framework: torchtune
    policy: torchtune
    image: *torchtune
    model: hf://Qwen/Qwen2.5-1.5B-Instruct
    config: qwen2_5/1.5B_full
    tokenizer: {path: vocab.json, merges_file: merges.txt}

# How the images of the mpi runtimes run sshd. Its settings are in <home>/.sshd_config.
mpi:
  home: /home/mpiuser
  user: 1000
  port: 2222

torchtune:
  dataset: hf://tatsu-lab/alpaca
  datasetInitializerImage: ghcr.io/kubeflow/trainer/dataset-initializer:v2.3.0
  modelInitializerImage: ghcr.io/kubeflow/trainer/model-initializer:v2.3.0
  # The volume that holds the dataset, the model and the output. An empty class means the cluster's default.
  storage: 20Gi
  storageClassName: ""
  resources:
    limits:
      nvidia.com/gpu: 2
