# A Snakemake profile. Add slurm_account and slurm_partition below if your cluster has no defaults.
executor: slurm
jobs: 200
latency-wait: 60
# A job that reaches its time limit goes on from its finished starts.
retries: 3
default-resources:
  mem_mb: 4000
  runtime: 480
