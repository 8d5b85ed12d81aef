# cohort-engine run trial.store --cluster cluster.yaml
kind: slurm
account: my-project
interface: ib0
setup:
  - module load cuda
groups:
  - jobs: 2
    partition: gpu
    gpus: 4
    cores: 32
    memory: 128GB
    walltime: 04:00:00
  - jobs: 8
    partition: compute
    cores: 32
    memory: 80GB
    walltime: 04:00:00
    options:
      qos: normal
