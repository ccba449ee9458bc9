#!/bin/bash
# An example for `gradwire explain`: Llama 3 8B on Megatron-LM. It has never run on a GPU.
#SBATCH --nodes=4
#SBATCH --gres=gpu:h100:8

export CUDA_DEVICE_MAX_CONNECTIONS=1
TP=${TP:-2}
SEQ=8192

MODEL=(
  --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --swiglu
  --num-attention-heads 32 --group-query-attention --num-query-groups 8
  --position-embedding-type rope --normalization RMSNorm --disable-bias-linear
  --untie-embeddings-and-output-weights --hidden-dropout 0 --attention-dropout 0
  --tokenizer-type NullTokenizer --vocab-size 128256
)
RUN="--seq-length $SEQ --max-position-embeddings $SEQ --bf16 --mock-data --lr 3e-4
     --micro-batch-size 1 --global-batch-size $((SLURM_NNODES * 16)) --train-iters 200000
     --tensor-model-parallel-size $TP --use-distributed-optimizer
     --recompute-granularity full --recompute-method uniform --recompute-num-layers 1"

srun torchrun --nnodes "$SLURM_NNODES" --nproc_per_node 8 --rdzv-backend c10d --rdzv-endpoint "$(hostname)" \
  pretrain_gpt.py "${MODEL[@]}" $RUN
