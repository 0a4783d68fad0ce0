# Two nodes add up their ranks. It needs the torch-distributed runtime of charts/shunter-runtimes.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: all-reduce
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 2
    command: [torchrun, --no-python, python, -c]
    args:
      - |
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        print(f"rank {dist.get_rank()} of {dist.get_world_size()}: total {total.item()}", flush=True)
        dist.destroy_process_group()
