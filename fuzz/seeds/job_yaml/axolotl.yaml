base_model: Qwen/Qwen3-8B
sequence_len: 1024
micro_batch_size: 2
dp_shard_size: 2
dp_replicate_size: 2
adapter: lora
plugins: [liger]
fsdp_config: {reshard_after_forward: true, offload_params: false}
