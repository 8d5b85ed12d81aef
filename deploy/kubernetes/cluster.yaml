# cohort-engine run s3://trials/trial.store --cluster cluster.yaml
kind: kubernetes
namespace: trials
image: cohort-engine:cpu
environment_secrets:
  - s3-credentials
groups:
  - pods: 8
    cores: 16
    memory: 40GiB
  - pods: 2
    image: cohort-engine:cuda
    gpus: 1
    cores: 12
    memory: 48GiB
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
