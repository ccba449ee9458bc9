#include <algorithm>
#include <cmath>

#include "workloads/training/layer_writer.h"
#include "workloads/training/stragglers.h"

namespace gradwire {
namespace {

using Split = Matrix::Split;

// Megatron pads each rank's share of the vocabulary to this.
constexpr int64_t kVocabularyUnit = 128;

// Writes the operators of a transformer as one GPU runs them. The counts given to `elementwise` are the reads and
// writes of each operator, in units of the tensor named.
class TransformerWriter : public LayerWriter {
 public:
  TransformerWriter(const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels)
      : LayerWriter(run, kernels),
        run_(run),
        layout_(run.layout),
        software_(run.software),
        model_(std::get<Transformer>(run.model)),
        kernels_(kernels),
        sequences_(micro_batch),
        tokens_(micro_batch * run.seq_len / layout_.cp),
        own_tokens_(layout_.sequence_parallel ? ceil_div(tokens_, layout_.tp) : tokens_) {}

  Layer embedding() {
    elementwise(bytes(tokens_, model_.hidden), 3, 3, 3);
    const double table = 1.0 * vocabulary() * model_.hidden;
    layer.parameters.dense = table;
    elementwise(table * run_.element_bytes(), 0, 1);
    accumulate(table);
    leave_tensor_region(tokens_, {});
    return layer;
  }

  Layer block(bool has_experts) {
    norm();
    attention();
    residual();
    norm();
    Duration unneeded;
    if (has_experts) {
      experts();
    } else {
      unneeded = mlp(model_.ffn, tokens_).forward;
    }
    residual();
    if (layout_.recompute != Recompute::kFull) return layer;
    recompute(stream_bytes());
    // Dropout would need the last product's output for its mask.
    if (software_.recompute_stops_early && !software_.dropout) layer.backward.compute -= unneeded;
    return layer;
  }

  Layer prediction_block() {
    linear({2 * model_.hidden, ceil_div(model_.hidden, layout_.tp), Split::kColumns}, tokens_);
    return block(model_.experts > 0);
  }

  Layer head() {
    const double table = 1.0 * vocabulary() * model_.hidden;
    if (!model_.tied_embeddings || layout_.pp > 1) layer.parameters.dense = table;
    const double logits = bytes(tokens_, vocabulary());
    for (int i = 0; i <= model_.mtp_layers; ++i) {
      norm();
      const ProductTimes times = multiply({tokens_, vocabulary(), model_.hidden, 1, run_.plain_format(kernels_.gpu())});
      layer.backward.weight_gradients += times.weight_gradient;
      if (!software_.fused_accumulation) accumulate(table);
      enter_tensor_region(tokens_, {});
      if (software_.fused_loss) {
        elementwise(logits, 3, 2, 2);
      } else {
        // A 32-bit copy, then its maximum, difference, exponential, sum and quotient; scaled and cast on the way back.
        elementwise(logits, 19, 7, 8);
      }
      // Each token's maximum, target logit and sum.
      if (layout_.tp > 1) layer.forward.exchange({Axis::kTensor, {Op::kAllReduce, Bytes(4 * tokens_)}, 3});
      keep(software_.fused_loss ? logits : 4.0 * tokens_ * vocabulary());
    }
    need_scratch(software_.fused_loss ? logits : 2 * logits);
    return layer;
  }

  // Tensor-parallel ranks each send a part, whether or not the sequence is split.
  Bytes boundary() const { return whole_bytes(bytes(tokens_, model_.hidden) / layout_.tp); }
  int64_t vocabulary() const { return ceil_div(model_.vocab, kVocabularyUnit * layout_.tp) * kVocabularyUnit; }

 private:
  double bytes(int64_t rows, int64_t width) const { return run_.element_bytes() * rows * width; }
  double stream_bytes() const { return bytes(own_tokens_, model_.hidden); }
  bool is_quantised() const { return run_.precision >= Precision::kFp8; }
  // With fused attention there are no scores to drop, so selective recomputation drops what is cheap to make again.
  bool recomputes_elementwise() const { return layout_.recompute == Recompute::kSelective && run_.fused_attention; }
  bool recomputes_products() const { return recomputes_elementwise() && software_.selective_products; }
  bool overlaps_all() const { return run_.pipelines_tensor_exchanges(); }

  // An operator whose output feeds a matrix, which needs it again for its gradient.
  void keep_or_redo(double output_bytes, double moves, bool is_redone) {
    if (is_redone) {
      elementwise(output_bytes, 0, moves);
    } else {
      keep(is_quantised() ? output_bytes / 2 : output_bytes);
    }
  }

  void norm() {
    if (software_.fused_norm || !model_.gated_mlp) {
      elementwise(stream_bytes(), 2, 5);
      keep(stream_bytes());
    } else {
      // RMSNorm written out in 32 bits: cast, square, mean, scale, cast and weigh.
      elementwise(stream_bytes(), 18, 32, 7);
      keep(recomputes_elementwise() ? stream_bytes() : 3 * stream_bytes());
    }
    keep_or_redo(stream_bytes(), 2, recomputes_elementwise());
  }

  void residual() {
    elementwise(stream_bytes(), 3, 3);
    if (!software_.dropout) return;
    elementwise(stream_bytes(), software_.fused_elementwise ? 0.5 : 2.5, 2.5);
    keep(stream_bytes() / run_.element_bytes());
  }

  // The matrix of each of `copies` experts, or a dense one if there are none, on `rows` tokens each.
  ProductTimes linear(const Matrix& matrix, int64_t rows, int64_t copies = 0) {
    const int64_t batch = std::max<int64_t>(copies, 1);
    const bool is_cut_up = overlaps_all() && copies == 0 && matrix.split != Split::kNone;
    const double slowdown = is_cut_up ? kernels_.constants().number("software.overlapped_gemm_slowdown") : 1;
    const ProductTimes times =
        multiply({rows, matrix.outputs, matrix.inputs, batch, run_.layer_format(kernels_.gpu())}, slowdown);
    layer.backward.weight_gradients += times.weight_gradient;
    // The host launches each expert's products, and its casts, one by one.
    layer.forward.launches += (batch - 1) * (is_quantised() ? 2 : 1);
    layer.backward.launches += (batch - 1) * (is_quantised() ? 3 : 2);
    (copies > 0 ? layer.parameters.expert : layer.parameters.dense) += matrix.size() * batch;
    if (!software_.fused_accumulation) accumulate(matrix.size() * batch);
    if (!model_.gated_mlp) elementwise(bytes(rows * batch, matrix.outputs), 0, 1);  // The bias's gradient.
    if (is_quantised()) {
      // Inputs and output gradients are each read once, and written narrow in both orientations.
      const auto own = [&](Split whole) { return matrix.split == whole && copies == 0 ? own_tokens_ : rows * batch; };
      elementwise(bytes(own(Split::kColumns), matrix.inputs), 2, 0);
      elementwise(bytes(own(Split::kRows), matrix.outputs), 0, 2);
    }
    return times;
  }

  void tensor_exchange(Pass& pass, Op op, int64_t rows, Duration cover) const {
    if (layout_.tp == 1) return;
    pass.exchange({Axis::kTensor, {op, whole_bytes(bytes(rows, model_.hidden))}, 1, cover > Duration()});
    pass.cover(Axis::kTensor) += cover;
  }

  // Before a matrix split by columns, whose products take `times`.
  void enter_tensor_region(int64_t rows, const ProductTimes& times) {
    const ProductTimes covers = software_.overlap_tensor == TensorOverlap::kNone ? ProductTimes{} : times;
    if (!layout_.sequence_parallel) {
      tensor_exchange(layer.backward, Op::kAllReduce, rows, covers.weight_gradient);
      return;
    }
    tensor_exchange(layer.forward, Op::kAllGather, rows, overlaps_all() ? times.forward : Duration());
    // Only a rank's own part of the input was kept.
    tensor_exchange(layer.backward, Op::kAllGather, rows, covers.input_gradient);
    tensor_exchange(layer.backward, Op::kReduceScatter, rows, covers.weight_gradient);
  }

  // After a matrix split by rows.
  void leave_tensor_region(int64_t rows, const ProductTimes& times) {
    if (!layout_.sequence_parallel) {
      tensor_exchange(layer.forward, Op::kAllReduce, rows, {});
      return;
    }
    const ProductTimes covers = overlaps_all() ? times : ProductTimes{};
    tensor_exchange(layer.forward, Op::kReduceScatter, rows, covers.forward);
    tensor_exchange(layer.backward, Op::kAllGather, rows, covers.input_gradient);
  }

  void attention() {
    const std::vector<Matrix> matrices = attention_matrices(model_, layout_.tp);
    std::vector<ProductTimes> times;
    times.reserve(matrices.size());
    for (const Matrix& matrix : matrices) {
      times.push_back(linear(matrix, matrix.split == Split::kNone ? own_tokens_ : tokens_));
    }
    enter_tensor_region(tokens_, times[times.size() - 2]);
    leave_tensor_region(tokens_, times.back());
    if (recomputes_products()) layer.backward.run(times.back().forward);

    const int64_t heads = model_.heads / layout_.tp;
    const int64_t kv_heads = model_.mla ? heads : ceil_div(model_.kv_heads, layout_.tp);
    const double queries = bytes(tokens_, heads * model_.key_width());
    const double keys = bytes(tokens_, kv_heads * model_.key_width());
    const double values = bytes(tokens_, kv_heads * model_.value_width());
    const double outputs = bytes(tokens_, heads * model_.value_width());
    keep(queries + keys + values + outputs);
    if (model_.gated_mlp) {
      const int kernels = software_.fused_elementwise ? 2 : 6;
      elementwise(queries + keys, kernels, kernels, kernels);
    }
    // Their gradients are joined; unless that is fused, they are also copied apart in the first place.
    elementwise(queries + keys + values, software_.fused_elementwise ? 0 : 2, 2);

    const Attention shape{sequences_ * heads, run_.seq_len / layout_.cp, run_.seq_len,
                          model_.key_width(), model_.value_width(),      model_.causal};
    const Layer core = run_.fused_attention ? fused_attention(shape, outputs) : unfused_attention(shape, outputs);
    append(core);
    if (layout_.cp > 1) pass_keys_round(keys + values, outputs, core);
  }

  Layer fused_attention(const Attention& shape, double output_bytes) const {
    LayerWriter core(run_, kernels_);
    // With context parallelism, each rank's keys take a kernel of their own.
    Attention part = shape;
    part.keys /= layout_.cp;
    core.layer.forward.run(kernels_.attention_forward(part, software_.attention_kernel) * layout_.cp, layout_.cp);
    core.layer.backward.run(kernels_.attention_backward(part, software_.attention_kernel) * layout_.cp, layout_.cp);
    // Row sums, and the queries' gradient by way of 32 bits.
    core.elementwise(output_bytes, 0, 7, 2);
    return core.layer;
  }

  Layer unfused_attention(const Attention& shape, double output_bytes) const {
    LayerWriter core(run_, kernels_);
    const MathFormat format = run_.plain_format(kernels_.gpu());
    const double scores = bytes(shape.heads * shape.queries, shape.keys);
    core.multiply({shape.queries, shape.keys, shape.key_width, shape.heads, format});
    if (software_.fused_elementwise) {
      // A causal kernel does not read above the diagonal.
      core.elementwise(scores, shape.causal ? 1.5 : 2, shape.causal ? 2 : 3);
    } else {
      core.elementwise(scores, 6, 7, 3);  // Scale, mask and softmax.
    }
    core.keep(scores);
    if (software_.dropout) {
      core.elementwise(scores, 2.5, 2.5);
      core.keep(scores + scores / run_.element_bytes());
    }
    core.multiply({shape.queries, shape.value_width, shape.keys, shape.heads, format});
    core.elementwise(output_bytes, 2, 2);  // Heads go back beside each other.
    core.need_scratch(2 * scores);
    if (layout_.recompute == Recompute::kSelective) core.recompute(0);
    return core.layer;
  }

  // Ring attention: the next rank's keys and values arrive while this rank's are in use. Gradients follow them back.
  void pass_keys_round(double key_value_bytes, double output_bytes, const Layer& core) {
    const int hops = layout_.cp - 1;
    const Call call{Op::kSendRecv, whole_bytes(key_value_bytes)};
    layer.forward.exchange({Axis::kContext, call, hops, true});
    layer.backward.exchange({Axis::kContext, call, 2 * hops, true});
    layer.forward.cover(Axis::kContext) += core.forward.compute * hops / layout_.cp;
    layer.backward.cover(Axis::kContext) += core.backward.compute * hops / layout_.cp;
    // Partial results are rescaled and summed.
    elementwise(output_bytes + key_value_bytes, 3.0 * layout_.cp, 3.0 * layout_.cp, 3 * layout_.cp);
  }

  // Returns the times of its last product.
  ProductTimes mlp(int64_t width, int64_t rows, int64_t copies = 0) {
    const std::vector<Matrix> matrices = mlp_matrices(model_, width, layout_.tp);
    const ProductTimes up = linear(matrices[0], rows, copies);
    const ProductTimes down = linear(matrices[1], rows, copies);
    const int64_t all_rows = rows * std::max<int64_t>(copies, 1);
    enter_tensor_region(all_rows, copies > 0 ? ProductTimes{} : up);
    leave_tensor_region(all_rows, copies > 0 ? ProductTimes{} : down);

    const double inner = bytes(all_rows, matrices[1].inputs);
    if (!model_.gated_mlp) {
      elementwise(inner, 2, 3);
    } else if (software_.fused_elementwise) {
      elementwise(inner, 3, 5);
    } else {
      elementwise(inner, 5, 9, 2);
      if (!recomputes_elementwise()) keep(inner);
    }
    if (recomputes_products()) layer.backward.run(up.forward / 2);
    keep(bytes(all_rows, matrices[0].outputs) / (recomputes_products() ? 2 : 1));
    // Megatron can make an activation again only in an expert.
    keep_or_redo(inner, model_.gated_mlp ? 3 : 2, recomputes_products() || (recomputes_elementwise() && copies > 0));
    need_scratch(inner + bytes(all_rows, matrices[0].outputs) + 2 * bytes(all_rows, model_.hidden));
    return down;
  }

  // What is sent to the experts and back, over one 16-bit copy of a token for each expert that it chose.
  double dispatched_share() const {
    if (!software_.dispatch_by_node || model_.top_k <= 2) return 1;
    const double nodes = ceil_div(int64_t{layout_.ep} * layout_.tp, run_.island_gpus);
    const double places = nodes > 1 ? std::min<double>(nodes, layout_.ep) : layout_.ep;
    const double reached = places * (1 - std::pow(1 - 1 / places, model_.top_k));
    return reached / model_.top_k * (is_quantised() ? 0.75 : 1);
  }

  void experts() {
    if (model_.shared_experts > 0) mlp(model_.shared_experts * model_.expert_ffn, tokens_);
    multiply({own_tokens_, ceil_div(model_.experts, 8) * 8, model_.hidden, 1, run_.plain_format(kernels_.gpu())});
    layer.parameters.dense += 1.0 * model_.hidden * model_.experts;
    elementwise(4.0 * own_tokens_ * model_.experts, 8, 8, 8);  // Softmax, choice, counts and the balancing loss.

    // Every rank of the group waits for the one whose experts drew the most tokens.
    const int64_t local = model_.experts / layout_.ep;
    const double load = 1 + run_.expert_load_spread / std::sqrt(local) * expected_largest_draw(layout_.ep);
    const double routed = load * model_.top_k * stream_bytes();
    // Tokens are sorted by rank and then by expert, and sorted back afterwards.
    const int sorts = layout_.ep > 1 && local > 1 ? 4 : 2;
    elementwise(routed, 2.0 * sorts, 2.0 * sorts, sorts);
    keep(is_quantised() ? routed / 2 : routed);
    mlp(model_.expert_ffn, std::max<int64_t>(1, checked_round(load * tokens_ * model_.top_k / local)), local);

    if (layout_.ep == 1) return;
    for (Pass* pass : {&layer.forward, &layer.backward}) {
      pass->exchange(
          {Axis::kExpert, {Op::kAllToAll, whole_bytes(routed * dispatched_share())}, 2, software_.overlap_experts});
      pass->cover(Axis::kExpert) = pass->compute - pass->cover(Axis::kTensor) - pass->cover(Axis::kContext);
    }
  }

  const TrainingRun& run_;
  const Layout& layout_;
  const Software& software_;
  const Transformer& model_;
  const KernelModel& kernels_;
  int64_t sequences_;
  int64_t tokens_;      // Of the micro-batch, on this context-parallel rank.
  int64_t own_tokens_;  // Those that this GPU holds between the tensor-parallel regions.
};

}  // namespace

LayerStack cost_transformer(const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels) {
  const auto& model = std::get<Transformer>(run.model);
  const auto writer = [&] { return TransformerWriter(run, micro_batch, kernels); };
  const int dense_layers = model.layers - model.expert_layers();

  LayerStack stack;
  stack.input.push_back({writer().embedding()});
  if (dense_layers > 0) stack.body.push_back({writer().block(false), dense_layers});
  if (model.expert_layers() > 0) stack.body.push_back({writer().block(true), model.expert_layers()});
  if (model.mtp_layers > 0) stack.output.push_back({writer().prediction_block(), model.mtp_layers});
  stack.output.push_back({writer().head()});
  stack.boundary = writer().boundary();
  if (model.tied_embeddings)
    stack.tied_gradients = whole_bytes(run.gradient_bytes() * writer().vocabulary() * model.hidden);
  return stack;
}

}  // namespace gradwire
