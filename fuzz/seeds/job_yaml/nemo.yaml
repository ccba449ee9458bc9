trainer: {devices: 2, num_nodes: 2, precision: bf16-mixed, max_steps: 10}
base: &base {num_layers: 4, hidden_size: 256}
model:
  <<: *base
  ffn_hidden_size: ${multiply:4, ${.hidden_size}}
  num_attention_heads: 4
  micro_batch_size: 1
  pipeline_model_parallel_size: 2
  virtual_pipeline_model_parallel_size: 2
  optim: {name: distributed_fused_adam, bucket_cap_mb: 100}
