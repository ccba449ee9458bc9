#pragma once

#include "workloads/training/layers/builder.h"

namespace gradwire {

// A LayerBuilder that knows one GPU's share of a transformer's micro-batch, and what all its modules are made of:
// linear layers, and the tensor-parallel collectives around them.
class TransformerBuilder : public LayerBuilder {
 public:
  TransformerBuilder(const Transformer& model, const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels);

  const Transformer& model() const { return model_; }
  const Layout& layout() const { return run().layout; }
  const Software& software() const { return run().software; }
  int64_t sequences() const { return sequences_; }
  // Of the micro-batch, on this context-parallel rank.
  int64_t tokens() const { return tokens_; }
  // Those that this GPU holds between tensor-parallel regions: fewer, with sequence parallelism.
  int64_t local_tokens() const { return local_tokens_; }
  Tensor hidden_states() const { return tensor(local_tokens_, model_.hidden); }
  // The same between layers, where autocast leaves them in 32 bits.
  Tensor residual_stream() const { return {hidden_states().elements, run().weight_bytes()}; }

  bool is_quantized() const { return run().precision >= Precision::kFp8; }
  // With fused attention there are no scores to drop, so selective recomputation drops what is cheap to make again.
  bool recomputes_elementwise() const {
    return layout().recompute == Recompute::kSelective && run().fused_attention && !run().recompute_modules;
  }
  bool recomputes_gemms() const { return recomputes_elementwise() && software().selective_gemms; }

  GemmTimes add_linear(const WeightMatrix& weight, int64_t rows);
  // The same matrix in each of several experts, which get `rows` tokens each.
  GemmTimes add_grouped_linear(const WeightMatrix& weight, int64_t rows, int64_t experts);

  // A GEMM needs its input again for its weight's gradient. Either it is saved as the GEMM read it, or the backward
  // pass runs one kernel to make it again.
  void save_gemm_input(Tensor input) { save(is_quantized() ? input.narrowed() : input); }
  void recompute_gemm_input(MemoryTraffic kernel) { add(MemoryBoundOperator{.backward = kernel}); }

  // The collectives before a column-parallel layer and after a row-parallel one. They may overlap `gemms`.
  void enter_tensor_parallel_region(int64_t rows, const GemmTimes& gemms = {});
  void leave_tensor_parallel_region(int64_t rows, const GemmTimes& gemms = {});
  // A mixer's matrices, with the region around them. Returns the times of the row-parallel one.
  GemmTimes add_projections(const std::vector<WeightMatrix>& weights);

 private:
  GemmTimes add_weight_gemms(GemmOperator gemms);
  void add_adapter(const WeightMatrix& weight, int64_t rows);
  void add_casts(const WeightMatrix& weight, int64_t rows);
  Tensor gathered_operand(int64_t rows, const GemmTimes& gemms, bool feeds_two_gemms = false) const;
  void add_pipelined_collective(PassCost& pass, Op op, Tensor whole, Duration gemm) const;
  void add_tensor_collective(PassCost& pass, Op op, Tensor whole, Duration overlap_window = {}) const;

  const Transformer& model_;
  int64_t sequences_;
  int64_t tokens_;
  int64_t local_tokens_;
};

void add_mixer(TransformerBuilder& layer, const SelfAttention& attention);
void add_mixer(TransformerBuilder& layer, const LinearAttention& attention);
inline void add_mixer(TransformerBuilder& /*layer*/, Absent /*none*/) {}

// These return the time of the GEMM whose output leaves the layer untouched, if there is one. The backward pass has no
// need of that output.
Duration add_feed_forward(TransformerBuilder& layer, const Mlp& mlp);
Duration add_feed_forward(TransformerBuilder& layer, const MixtureOfExperts& mixture);
inline Duration add_feed_forward(TransformerBuilder& /*layer*/, Absent /*none*/) { return {}; }

}  // namespace gradwire
